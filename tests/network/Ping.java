import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.Socket;

/** Says PING to the Redis server at a host and a port, and prints its answer. */
public class Ping {
    public static void main(String[] arguments) throws Exception {
        try (Socket socket = new Socket(arguments[0], Integer.parseInt(arguments[1]))) {
            socket.getOutputStream().write("PING\r\n".getBytes());
            System.out.println(new BufferedReader(new InputStreamReader(socket.getInputStream())).readLine());
        }
    }
}
