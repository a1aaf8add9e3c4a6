/** Makes, in args[0] rounds, an interface call and a virtual one that meet four classes, and one that meets one. */
public class Receivers {
    interface Shape {
        int corners();
    }

    abstract static class Figure implements Shape {
        abstract int sides();
    }

    static class Dot extends Figure {
        public int corners() { return 1; }
        int sides() { return 0; }
    }

    static class Line extends Figure {
        public int corners() { return 2; }
        int sides() { return 1; }
    }

    static class Triangle extends Figure {
        public int corners() { return 3; }
        int sides() { return 3; }
    }

    static class Square extends Figure {
        public int corners() { return 4; }
        int sides() { return 4; }
    }

    static volatile long sink;

    static int sidesOf(Figure figure) {
        return figure.sides(); // four by vtable
    }

    static long count(Shape[] shapes, Figure[] figures, Shape[] dots) {
        long sum = 0;
        for (int i = 0; i < shapes.length; i++) {
            sum += shapes[i].corners(); // four by itable
            sum += dots[i].corners(); // only one
            sum += sidesOf(figures[i]);
        }
        return sum;
    }

    public static void main(String[] args) {
        Figure[] kinds = {new Dot(), new Line(), new Triangle(), new Square()};
        Figure[] shapes = new Figure[1 << 14];
        Figure[] figures = new Figure[shapes.length];
        Shape[] dots = new Shape[shapes.length];
        java.util.Random random = new java.util.Random(1);
        for (int i = 0; i < shapes.length; i++) {
            shapes[i] = kinds[random.nextInt(kinds.length)];
            figures[i] = kinds[random.nextInt(kinds.length)];
            dots[i] = kinds[0];
        }
        for (int round = Integer.parseInt(args[0]); round > 0; round--) {
            sink = count(shapes, figures, dots);
        }
    }
}
