//! Whole programs of several kinds, on which nothing has been tuned.

use crate::args;
use crate::support::jdks::Jdk;
use crate::support::sandbox::Sandbox;
use crate::support::tool;
use crate::workload::javac_arguments;

/// The workload has this many times over, with a number in place of `#`.
const SCALA_OBJECT: &str = "object Part# {
    sealed trait Expr
    case class Num(n: Int) extends Expr
    case class Add(a: Expr, b: Expr) extends Expr
    def eval(e: Expr): Int = e match {
        case Num(n) => n
        case Add(Num(0), b) => eval(b)
        case Add(a, b) => eval(a) + eval(b)
    }
    def table(xs: List[Int]): Map[Int, String] =
        (for (x <- xs; y <- xs if x < y; z <- Some(x + y)) yield (z, Add(Num(x), Num(y))))
            .groupBy(_._1 % 7)
            .map { case (k, vs) => k -> vs.map(v => eval(v._2)).sorted.mkString }
}
";
const SCALA_OBJECTS: u32 = 60;

/// It starts its web server. With an argument it then calls itself for good, and otherwise exits.
const SPRING_BOOT: &str = r#"package shop;
    import org.springframework.web.bind.annotation.*;
    @org.springframework.boot.autoconfigure.SpringBootApplication @RestController
    public class Main {
        @GetMapping("/item/{id}") java.util.Map<String, Object> item(@PathVariable("id") int id) {
            return java.util.Map.of("id", id, "name", "item " + id);
        }
        public static void main(String[] args) throws Exception {
            var context = org.springframework.boot.SpringApplication.run(Main.class, "--server.port=0", "--server.address=127.0.0.1");
            String base = "http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port") + "/item/";
            for (int id = 0; args.length > 0; id++) {
                try (var reply = java.net.URI.create(base + id).toURL().openStream()) { reply.readAllBytes(); }
                if (id == 20000) System.out.println("ready");
                if (id > 20000) Thread.sleep(1);
            }
            System.exit(0);
        }
    }"#;

/// A broker, and a producer that sends it half a million records.
const KAFKA: &str = r#"package shop;
    import java.util.*;
    import org.apache.kafka.clients.producer.*;
    public class Main {
        static String freeAddress() throws Exception {
            try (var socket = new java.net.ServerSocket(0, 1, java.net.InetAddress.getLoopbackAddress())) {
                return "127.0.0.1:" + socket.getLocalPort();
            }
        }
        public static void main(String[] args) throws Exception {
            String broker = freeAddress(), controller = freeAddress();
            java.nio.file.Files.writeString(java.nio.file.Path.of("server.properties"), String.join("\n",
                "process.roles=broker,controller", "node.id=1", "log.dirs=log", "controller.listener.names=CONTROLLER",
                "listeners=PLAINTEXT://" + broker + ",CONTROLLER://" + controller, "controller.quorum.voters=1@" + controller));
            kafka.tools.StorageTool.execute("format -t AAAAAAAAAAAAAAAAAAAAAg -c server.properties".split(" "), System.out);
            var settings = org.apache.kafka.common.utils.Utils.loadProps("server.properties");
            new kafka.server.KafkaRaftServer(kafka.server.KafkaConfig.fromProps(settings), org.apache.kafka.common.utils.Time.SYSTEM).startup();
            var text = new org.apache.kafka.common.serialization.StringSerializer();
            try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", broker), text, text)) {
                for (int i = 0; i < 500000; i++) producer.send(new ProducerRecord<>("orders", "key " + i, "order " + i));
            }
            System.exit(0);
        }
    }"#;

pub struct Program {
    pub name: &'static str,
    jdk: Jdk,
    /// The JVM's arguments, from the class path on.
    arguments: Vec<String>,
    /// Holds the files that the arguments name.
    _files: Sandbox,
}

impl Program {
    pub fn javac() -> Self {
        Self {
            name: "javac",
            jdk: Jdk::V25,
            arguments: args!["com.sun.tools.javac.Main", javac_arguments()],
            _files: Sandbox::new(),
        }
    }

    pub fn scalac() -> Self {
        let files = Sandbox::new();
        let numbered = |number: u32| SCALA_OBJECT.replace('#', &number.to_string());
        let source = files.write(
            "Parts.scala",
            (0..SCALA_OBJECTS).map(numbered).collect::<String>(),
        );
        let arguments = args![
            "-cp /usr/share/scala-2.11/lib/* scala.tools.nsc.Main -usejavacp",
            source
        ];
        Self {
            name: "scalac",
            jdk: Jdk::V17,
            arguments,
            _files: files,
        }
    }

    pub fn spring_boot() -> Self {
        Self::on_jars("a Spring Boot start", "spring-boot", SPRING_BOOT)
    }

    pub fn kafka() -> Self {
        Self::on_jars("Kafka", "kafka", KAFKA)
    }

    pub fn on_jars(name: &'static str, folder: &str, source: &str) -> Self {
        let (files, jdk) = (Sandbox::new(), Jdk::V21);
        let class_path = format!("{}:{}/*", files.path("").display(), tool(folder).display());
        files.run(args![
            jdk.tool("javac"),
            "-proc:none -d . -cp",
            class_path.clone(),
            files.write("Main.java", source)
        ]);
        Self {
            name,
            jdk,
            arguments: args!["-cp", class_path, "shop.Main"],
            _files: files,
        }
    }

    pub fn command(&self, jvm_flags: Vec<String>) -> Vec<String> {
        args![self.jdk.tool("java"), jvm_flags, self.arguments.clone()]
    }
}
