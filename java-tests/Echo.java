import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** For args[0] milliseconds, sends bytes to itself over a socket. Up to JDK 12, each such call keeps 64K on the stack. */
public class Echo {
    public static void main(String[] args) throws IOException {
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
                Socket client = new Socket(server.getInetAddress(), server.getLocalPort())) {
            new Thread(() -> answer(server)).start();
            while (System.nanoTime() < end) {
                client.getOutputStream().write(1);
                client.getInputStream().read();
            }
        }
    }

    static void answer(ServerSocket server) {
        try (Socket peer = server.accept()) {
            for (int request; (request = peer.getInputStream().read()) >= 0; ) {
                peer.getOutputStream().write(request);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
