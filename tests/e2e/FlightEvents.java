import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordedFrame;
import jdk.jfr.consumer.RecordedMethod;
import jdk.jfr.consumer.RecordedThread;
import jdk.jfr.consumer.RecordingFile;

/**
 * Reads the flight recording args[0] with the JDK's own reader, and prints each event of the type args[1] as a
 * collapsed stack. That starts with the thread and the time in seconds, and each frame is
 * {@code CLASS.METHOD:LINE|TYPE}. The count is the event's bytes or microseconds, or else 1.
 */
public class FlightEvents {
    public static void main(String[] args) throws Exception {
        for (RecordedEvent event : RecordingFile.readAllEvents(Paths.get(args[0]))) {
            if (event.getEventType().getName().equals(args[1])) {
                System.out.println(String.join(";", frames(event)) + " " + weight(event));
            }
        }
    }

    private static List<String> frames(RecordedEvent event) {
        List<String> frames = new ArrayList<>();
        if (event.getStackTrace() != null) {
            for (RecordedFrame frame : event.getStackTrace().getFrames()) {
                RecordedMethod method = frame.getMethod();
                String name = method.getType().getName() + "." + method.getName();
                frames.add(name + ":" + frame.getLineNumber() + "|" + frame.getType());
            }
        }
        RecordedThread thread = event.getThread(event.hasField("sampledThread") ? "sampledThread" : "eventThread");
        frames.add(Long.toString(event.getStartTime().getEpochSecond()));
        frames.add(thread == null ? "unknown" : thread.getJavaName());
        Collections.reverse(frames);
        return frames;
    }

    private static long weight(RecordedEvent event) {
        for (String bytes : List.of("weight", "tlabSize", "allocationSize")) {
            if (event.hasField(bytes)) {
                return event.getLong(bytes);
            }
        }
        for (String time : List.of("timeSpan", "samplingPeriod", "duration")) {
            if (event.hasField(time)) {
                return (event.getDuration(time).toNanos() + 500) / 1000;
            }
        }
        return 1;
    }
}
