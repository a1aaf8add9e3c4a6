import java.util.function.LongUnaryOperator;

/** The template from which ClassFiles makes classes, by changing its name. */
public class Gen0000000 implements LongUnaryOperator {
    @Override
    public long applyAsLong(long rounds) {
        return renamed_method__(rounds);
    }

    static long renamed_method__(long rounds) {
        long state = rounds;
        for (int i = 0; i < rounds; i++) {
            state = (state ^ (state >>> 29)) * 31 + i; // the template works
        }
        return state;
    }
}
