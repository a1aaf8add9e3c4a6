//! The programs of `java-tests`, built once for each run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{ROOT, Sandbox, tool};
use crate::args;

/// Keeps the frames of `demo.Hot` as its comment describes them.
pub const HOT: &str = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,demo.Hot::outer \
                       -XX:CompileCommand=dontinline,demo.Hot::spin -Xbatch demo.Hot";

/// In place of a release: JDK 8u121, which has every bug in the table and names none of its
/// threads.
pub const OLD_JDK_8: u32 = 0;
/// In place of a release: JDK 17.0.3, whose replay of compiled methods can crash.
pub const OLD_JDK_17: u32 = 1;

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, sandbox) = (
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("java-tests"),
        Sandbox::new(),
    );
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let found = sandbox.run(args![
        "find",
        source(""),
        "-name *.java -not -path */jdk25/*"
    ]);
    let sources: Vec<_> = found.stdout.lines().map(String::from).collect();
    sandbox.run(args![jdk_tool(8, "javac"), "-g -d", folder, sources]);
    folder
});

pub fn classes() -> PathBuf {
    BUILT.clone()
}

pub fn source(name: &str) -> PathBuf {
    Path::new(ROOT).join("java-tests").join(name)
}

/// The number of the line that ends in `// comment`.
pub fn line_of(file: &str, comment: &str) -> u32 {
    let text = fs::read_to_string(source(file)).unwrap();
    text.lines()
        .position(|line| line.ends_with(&format!("// {comment}")))
        .unwrap() as u32
        + 1
}

pub fn jdk_tool(jdk: u32, name: &str) -> PathBuf {
    let home = match jdk {
        OLD_JDK_8 => "old-jdk8".to_owned(),
        OLD_JDK_17 => "old-jdk17".to_owned(),
        _ => format!("jdk{jdk}"),
    };
    tool(&format!("{home}/bin/{name}"))
}

/// `java`, with our programs on its class path.
pub fn java(jdk: u32) -> Vec<String> {
    let native_access = if jdk >= 25 {
        "--enable-native-access=ALL-UNNAMED"
    } else {
        ""
    };
    args![jdk_tool(jdk, "java"), native_access, "-cp", classes()]
}

/// The collectors that a JDK has.
pub fn collectors(jdk: u32) -> Vec<Vec<String>> {
    let flags = ["Serial", "Parallel", "G1", "Z", "Shenandoah"].map(|name| {
        args![
            "-XX:+UnlockExperimentalVMOptions",
            format!("-XX:+Use{name}GC")
        ]
    });
    let sandbox = Sandbox::new();
    flags
        .into_iter()
        .filter(|flags| sandbox.try_run(args![java(jdk), *flags, "Empty"]).code == Some(0))
        .collect()
}

impl Sandbox {
    /// Builds a shared library with `compiler`, such as `cc -O2`.
    pub fn build_library(&self, compiler: &str, source: PathBuf) -> PathBuf {
        let library = self
            .path(source.file_name().unwrap().to_str().unwrap())
            .with_extension("so");
        self.run(args![
            compiler,
            "-shared -fPIC -I",
            tool("jdk17/include"),
            "-I",
            tool("jdk17/include/linux"),
            "-o",
            library,
            source
        ]);
        library
    }

    /// Builds a file of `java-tests/native`.
    pub fn native(&self, name: &str) -> PathBuf {
        self.build_library("cc -O2 -s", source(&format!("native/{name}.c")))
    }

    /// The flags and main class that run `Redefine`, with a version of the template whose lines are
    /// 100 higher.
    pub fn redefine(&self) -> Vec<String> {
        let moved = self.write(
            "moved/Gen0000000.java",
            "\n".repeat(100) + &fs::read_to_string(source("Gen0000000.java")).unwrap(),
        );
        self.run(args![jdk_tool(8, "javac"), "-g", moved]);
        args![self.redefining("Redefine"), moved.with_extension("class")]
    }

    /// The flag and main class that run a program as a Java agent too, which may redefine classes.
    pub fn redefining(&self, main_class: &str) -> Vec<String> {
        let manifest = self.write(
            "manifest",
            format!("Premain-Class: {main_class}\nCan-Redefine-Classes: true\n"),
        );
        self.run(args![jdk_tool(8, "jar"), "cfm redefine.jar", manifest]);
        args!["-javaagent:redefine.jar", main_class]
    }
}
