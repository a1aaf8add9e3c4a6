//! The programs that get profiled. Most are those of `java-tests`, built once for each run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::jdks::{Jdk, java, javac_for_all, jni_includes};
use super::sandbox::Sandbox;
use super::words::one_word;
use super::{ROOT, agent, jitprof, tool};
use crate::args;

/// Runs `demo.Hot`, with the flags that keep its frames as its comment describes them. The next
/// argument is how many milliseconds it runs.
pub const HOT: &str = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,demo.Hot::outer \
                       -XX:CompileCommand=dontinline,demo.Hot::spin -Xbatch demo.Hot";
/// The compiled method in which `demo.Hot` spends its time.
pub const SPIN: &str = "demo.Hot.spin(int)";
/// So many milliseconds that the test ends the program first.
pub const UNTIL_KILLED: u32 = 60_000;

/// The status with which `Exit` ends.
pub const EXIT_CODE: i32 = 7;
/// All that `Exit` prints.
pub const EXIT_OUTPUT: &str = "4999950000\n";

/// How many threads `Natives rebind` runs. Each counts its right results into one sum.
pub const REBINDING_THREADS: u32 = 8;

/// How much higher the line numbers are in the second version of the class that `Redefine` swaps.
pub const REDEFINED_LINE_SHIFT: u32 = 100;

static CLASSES: LazyLock<PathBuf> = LazyLock::new(build_classes);

fn build_classes() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java-tests");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let sandbox = Sandbox::new();
    let found = sandbox.run(args![
        "find",
        source(""),
        "-name *.java -not -path */jdk25/* -not -path */spans/* -not -path */junit/*"
    ]);
    let sources: Vec<_> = found.stdout.lines().map(String::from).collect();
    sandbox.run(args![javac_for_all(), "-g -d", folder, sources]);
    folder
}

/// The folder of the compiled programs.
pub fn classes() -> PathBuf {
    CLASSES.clone()
}

/// A class path with all programs, also those of `java-tests/spans`, which need our Java library and OpenTelemetry.
pub fn classes_with_spans() -> String {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let folder = classes().with_file_name("span-tests");
        fs::create_dir_all(&folder).unwrap();
        let path = format!(
            "{}:{}:{}/*",
            folder.display(),
            classes().display(),
            tool("opentelemetry").display()
        );
        let library = Path::new(ROOT).join("java/src/main/java");
        let sources = ["LibraryTracer", "TelemetryTracer", "SpanFlood", "SpanCost"]
            .map(|name| source(&format!("spans/{name}.java")));
        Sandbox::new().run(args![
            javac_for_all(),
            "-g -d",
            folder,
            "-cp",
            path,
            "-sourcepath",
            library,
            Vec::from(sources)
        ]);
        path
    });
    PATH.clone()
}

/// The flags that start OpenTelemetry's Java agent, so that it makes spans and sends nothing anywhere.
pub fn telemetry_agent() -> Vec<String> {
    let settings = [
        "traces.exporter",
        "metrics.exporter",
        "logs.exporter",
        "javaagent.logging",
    ]
    .map(|name| format!("-Dotel.{name}=none"));
    args![
        format!(
            "-javaagent:{}",
            tool("jars/opentelemetry-javaagent-2.34.0.jar").display()
        ),
        Vec::from(settings)
    ]
}

pub fn source(name: &str) -> PathBuf {
    Path::new(ROOT).join("java-tests").join(name)
}

/// The number of the line that ends in `// comment`.
pub fn line_of(file: &str, comment: &str) -> u32 {
    let text = fs::read_to_string(source(file)).unwrap();
    let ending = format!("// {comment}");
    let index = text
        .lines()
        .position(|line| line.ends_with(&ending))
        .unwrap();
    index as u32 + 1
}

/// A short run of `demo.Hot` under a quiet agent.
pub fn hot_with_agent(jdk: Jdk) -> Vec<String> {
    args![java(jdk), agent("log=quiet"), HOT, "250"]
}

/// Node.js, which writes a dump of its own, spending 400 ms in the function `hotInNode`.
pub fn hot_in_node() -> Vec<String> {
    let program = "\
        function hotInNode(n) { \
            let s = 0; for (let i = 0; i < n; i++) s = (s * 31 + i) | 0; return s; \
        } \
        for (const end = Date.now() + 400; Date.now() < end; ) hotInNode(100000);";
    args![
        "node --perf-prof --perf-prof-unwinding-info -e",
        one_word(program)
    ]
}

/// The example that uses the public Rust API.
pub fn tiny_jit() -> PathBuf {
    jitprof().with_file_name("examples/tiny_jit")
}

impl Sandbox {
    /// Builds a shared library with `compiler`, such as `cc -O2`.
    pub fn build_library(&self, compiler: &str, source: PathBuf) -> PathBuf {
        let file_name = source.file_name().unwrap().to_str().unwrap();
        let library = self.path(file_name).with_extension("so");
        self.run(args![
            compiler,
            "-shared -fPIC",
            jni_includes(),
            "-o",
            library,
            source
        ]);
        library
    }

    /// Builds a file of `java-tests/native` into a library.
    pub fn native(&self, name: &str) -> PathBuf {
        self.build_library("cc -O2 -s", source(&format!("native/{name}.c")))
    }

    /// Builds an agent of `java-tests/native`, and returns the JVM flag that loads it.
    pub fn native_agent(&self, name: &str) -> String {
        format!("-agentpath:{}", self.native(name).display())
    }

    /// Builds a library of `java-tests/native`, and returns the start of a command line that
    /// preloads it.
    pub fn preloading(&self, name: &str) -> Vec<String> {
        args!["env", format!("LD_PRELOAD={}", self.native(name).display())]
    }

    /// The main class `Natives` and its library. The next arguments say what it does.
    pub fn natives_program(&self) -> Vec<String> {
        args!["Natives", self.native("natives")]
    }

    /// The flag, main class and first argument that run `Redefine`. The next arguments are how
    /// often it swaps the class, and how many milliseconds it runs each time.
    pub fn redefine_program(&self) -> Vec<String> {
        let original = fs::read_to_string(source("Gen0000000.java")).unwrap();
        let blank_lines = "\n".repeat(REDEFINED_LINE_SHIFT as usize);
        let moved = self.write("moved/Gen0000000.java", blank_lines + &original);
        self.run(args![javac_for_all(), "-g", moved]);
        args![
            self.as_java_agent("Redefine"),
            moved.with_extension("class")
        ]
    }

    /// The flag and main class that run a program as a Java agent too, which may redefine classes.
    pub fn as_java_agent(&self, main_class: &str) -> Vec<String> {
        let manifest = format!("Premain-Class: {main_class}\nCan-Redefine-Classes: true\n");
        let manifest = self.write("manifest", manifest);
        self.run(args![
            Jdk::usual().tool("jar"),
            "cfm redefine.jar",
            manifest
        ]);
        args!["-javaagent:redefine.jar", main_class]
    }
}
