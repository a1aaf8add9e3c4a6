package com.example;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** A test for JUnit. With -Dslow=true, `key` has a regression. */
class OrderBookTest {
    static final boolean SLOW = Boolean.getBoolean("slow");
    final Map<String, Integer> orders = new HashMap<>();

    @Test
    void countsOrders() {
        for (int i = 0; i < 8_000_000; i++) {
            orders.merge(key(i % 5000), 1, Integer::sum);
        }
        assertEquals(5000, orders.size());
    }

    static String key(int id) {
        return SLOW ? String.format("order-%d", id) : "order-" + id;
    }
}
