/** Runs its arguments as a command, once or -Dtimes=N. */
public class Parent {
    public static void main(String[] args) throws Exception {
        int status = 0;
        for (int left = Integer.getInteger("times", 1); left > 0; left--) {
            status = new ProcessBuilder(args).inheritIO().start().waitFor();
        }
        System.exit(status);
    }
}
