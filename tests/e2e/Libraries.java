import com.github.luben.zstd.Zstd;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.util.Arrays;
import net.jpountz.lz4.LZ4Factory;

/** Prints a line of results from each of three real JNI libraries. */
public class Libraries {
    public static void main(String[] args) throws Exception {
        long zstd = 0;
        long lz4 = 0;
        LZ4Factory factory = LZ4Factory.nativeInstance();
        for (int i = 0; i < 3000; i++) {
            byte[] text = String.valueOf(i * 7919L).repeat(20 + i % 50).getBytes();
            byte[] packed = Zstd.compress(text);
            zstd += Arrays.hashCode(packed);
            zstd += Arrays.hashCode(Zstd.decompress(packed, text.length));
            packed = factory.fastCompressor().compress(text);
            lz4 += Arrays.hashCode(packed);
            lz4 += Arrays.hashCode(factory.fastDecompressor().decompress(packed, text.length));
        }
        System.out.println("zstd " + zstd + "\nlz4 " + lz4);

        try (Connection database = DriverManager.getConnection("jdbc:sqlite::memory:")) {
            database.createStatement().execute("create table t (n integer, x real, s text)");
            PreparedStatement insert = database.prepareStatement("insert into t values (?, ?, ?)");
            for (int i = 0; i < 3000; i++) {
                insert.setLong(1, i * 1_000_000_007L);
                insert.setDouble(2, i / 8.0);
                insert.setString(3, "row " + i);
                insert.execute();
            }
            String query = "select sum(n), sum(x), max(s) from t";
            ResultSet sums = database.createStatement().executeQuery(query);
            sums.next();
            String numbers = sums.getLong(1) + " " + sums.getDouble(2);
            System.out.println("sqlite " + numbers + " " + sums.getString(3));
        }
    }
}
