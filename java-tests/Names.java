import java.util.function.LongUnaryOperator;

/** Spends time in a lambda and in methods with awkward names. */
public class Names {
    /** Byte by byte, in modified UTF-8: e-acute, a supplementary character, NUL, a line break and an escape. */
    private static final String AWKWARD = "\u00c3\u00a9\u00ed\u00a0\u00bd\u00ed\u00b8\u0080\u00c0\u0080a\nb\u001b\"L";

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setName("</script>;\"\n\u001b");
        byte[] template = ClassFiles.read("Gen0000000");
        Churn.run(ClassFiles.instantiate(ClassFiles.replace(template, "renamed_method__", AWKWARD)), 250_000_000);
        // A class name may hold what a method name may not.
        Churn.run(ClassFiles.instantiate(ClassFiles.replace(template, "Gen0000000", "</script>'")), 250_000_000);
        LongUnaryOperator lambda = rounds -> Gen0000000.renamed_method__(rounds);
        Churn.run(lambda, 250_000_000);
    }
}
