import java.io.File;
import java.util.ArrayList;
import java.util.List;
import org.openjdk.jmc.common.IMCFrame;
import org.openjdk.jmc.common.IMCStackTrace;
import org.openjdk.jmc.common.IMCThread;
import org.openjdk.jmc.common.IMCType;
import org.openjdk.jmc.common.item.IAttribute;
import org.openjdk.jmc.common.item.IItem;
import org.openjdk.jmc.common.item.IItemCollection;
import org.openjdk.jmc.common.item.IItemIterable;
import org.openjdk.jmc.common.item.IMemberAccessor;
import org.openjdk.jmc.common.unit.IQuantity;
import org.openjdk.jmc.common.unit.UnitLookup;
import org.openjdk.jmc.flightrecorder.JfrAttributes;
import org.openjdk.jmc.flightrecorder.JfrLoaderToolkit;
import org.openjdk.jmc.flightrecorder.jdk.JdkAttributes;
import org.openjdk.jmc.flightrecorder.stacktrace.FrameSeparator;
import org.openjdk.jmc.flightrecorder.stacktrace.StacktraceModel;
import org.openjdk.jmc.flightrecorder.stacktrace.tree.StacktraceTreeModel;

/**
 * Loads the flight recording args[0] with JDK Mission Control's parser, and builds the models behind its stack trace
 * and flame views. Then prints each event that has a stack as {@code TYPE;THREAD#N;CLASS.METHOD;... NANOSECONDS}, where
 * N numbers the threads that Mission Control tells apart.
 */
public class MissionControl {
    public static void main(String[] args) throws Exception {
        IItemCollection events = JfrLoaderToolkit.loadEvents(new File(args[0]));
        FrameSeparator byMethod = new FrameSeparator(FrameSeparator.FrameCategorization.METHOD, false);
        new StacktraceModel(false, byMethod, events).getRootFork().getFirstFrames();
        new StacktraceTreeModel(events, byMethod).getRoot();

        List<IMCThread> threads = new ArrayList<>();
        StringBuilder out = new StringBuilder();
        for (IItemIterable ofType : events) {
            for (IItem event : ofType) {
                IMCStackTrace stack = get(JfrAttributes.EVENT_STACKTRACE, ofType, event);
                if (stack == null) {
                    continue;
                }
                IMCThread thread = get(JfrAttributes.EVENT_THREAD, ofType, event);
                if (!threads.contains(thread)) {
                    threads.add(thread);
                }
                out.append(ofType.getType().getIdentifier()).append(';');
                out.append(thread == null ? "" : thread.getThreadName()).append('#').append(threads.indexOf(thread));
                for (int i = stack.getFrames().size() - 1; i >= 0; i--) {
                    IMCFrame frame = stack.getFrames().get(i);
                    out.append(';').append(frame.getMethod().getType().getFullName());
                    out.append('.').append(frame.getMethod().getMethodName());
                }
                IMCType allocated = get(JdkAttributes.ALLOCATION_CLASS, ofType, event);
                if (allocated != null) {
                    out.append(';').append(allocated.getFullName());
                }
                IQuantity duration = get(JfrAttributes.DURATION, ofType, event);
                out.append(' ').append(duration == null ? 0 : duration.clampedLongValueIn(UnitLookup.NANOSECOND));
                out.append('\n');
            }
        }
        System.out.print(out);
    }

    private static <T> T get(IAttribute<T> attribute, IItemIterable ofType, IItem event) {
        IMemberAccessor<T, IItem> accessor = attribute.getAccessor(ofType.getType());
        return accessor == null ? null : accessor.getMember(event);
    }
}
