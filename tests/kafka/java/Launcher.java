import java.io.PrintStream;
import java.util.Arrays;

/**
 * Starts every JVM of the suite: {@code Launcher CLASS ARGUMENT...}.
 *
 * <p>It uses reflection because it runs on the jars of every Kafka release.
 */
public final class Launcher {
    public static void main(String[] args) throws Exception {
        dieWithParent();
        String[] arguments = Arrays.copyOfRange(args, 1, args.length);
        String clusterId = System.getProperty("format.cluster.id");
        if (clusterId != null) {
            format(clusterId, arguments[0]);
        }
        Class.forName(args[0]).getMethod("main", String[].class).invoke(null, (Object) arguments);
    }

    /** A test process that is killed runs no clean-up of its own. */
    private static void dieWithParent() {
        long pid = Long.getLong("parent.pid");
        Runnable halt = () -> Runtime.getRuntime().halt(1);
        ProcessHandle.of(pid).ifPresentOrElse(parent -> parent.onExit().thenRun(halt), halt);
    }

    /** Formatting here, and not in a JVM of its own, saves loading Kafka twice. */
    private static void format(String clusterId, String properties) throws Exception {
        String[] command = {"format", "--ignore-formatted", "-t", clusterId, "-c", properties};
        Class.forName("kafka.tools.StorageTool")
                .getMethod("execute", String[].class, PrintStream.class)
                .invoke(null, command, System.out);
    }
}
