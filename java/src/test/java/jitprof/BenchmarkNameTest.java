package jitprof;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;

class BenchmarkNameTest {
    private static BenchmarkName withSize(String size) {
        return new BenchmarkName("a.Sort.quick", "avgt", Collections.singletonMap("size", size));
    }

    @Test
    void plainNamesStayAsTheyAre() {
        assertEquals("a.Sort.quick-avgt-size=-10", withSize("-10").fileName());
        assertEquals("a.Sort.quick avgt size=-10", withSize("-10").title());
    }

    @Test
    void anyValueGivesASafeNameOfItsOwn() {
        String lengthy = String.join("", Collections.nCopies(300, "x"));
        String[] values = {"a_b", "a/b", "a b", "a\nb", "/../..", "$(x)", "é", "è", lengthy + 1,
                lengthy + 2};
        Set<String> names = new HashSet<>();
        for (String value : values) {
            String name = withSize(value).fileName();
            assertTrue(name.matches("[A-Za-z0-9._=-]{1,255}"), name);
            assertTrue(names.add(name), name);
        }
    }

    @Test
    void aValueCannotPoseAsTwoParameters() {
        Map<String, String> two = new LinkedHashMap<>();
        two.put("size", "1");
        two.put("type", "int");
        assertNotEquals(
                new BenchmarkName("a.Sort.quick", "avgt", two).fileName(),
                withSize("1-type=int").fileName());
    }

    @Test
    void aTitleIsOneLine() {
        assertEquals("a.Sort.quick avgt size=a b c", withSize("a\nb\0c").title());
    }
}
