//! Generates the JVMTI bindings from a JDK's headers, and builds the copy of the agent that the
//! command carries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The JVM unloads an agent whose attach failed, but callbacks and trampolines must outlive
    // that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // By this name a later attach reaches the loaded library, even after its file is gone.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitprof.so");

    #[cfg(feature = "_agent-code")]
    if let Err(error) = link_for_musl_too() {
        println!("cargo::error=cannot write in OUT_DIR: {error}");
    }
    #[cfg(feature = "agent")]
    if let Err(message) = prepare_agent() {
        println!("cargo::error={message}");
    }
}

/// musl's loader answers to the names of glibc's libraries, but has no `libgcc_s` and no `ld-linux`. So the linker
/// finds these scripts first, which lead to a static unwinder, and to the C library without its loader.
#[cfg(feature = "_agent-code")]
fn link_for_musl_too() -> std::io::Result<()> {
    use std::env::{var, var_os};

    if var("CARGO_CFG_TARGET_ENV").as_deref() != Ok("gnu") {
        return Ok(());
    }
    let folder = std::path::Path::new(&var_os("OUT_DIR").unwrap_or_default()).join("link");
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("libgcc_s.so"), "GROUP(-lgcc_eh -lgcc)")?;
    std::fs::write(folder.join("libc.so"), "GROUP(-l:libc.so.6 -lc_nonshared)")?;
    println!("cargo::rustc-cdylib-link-arg=-L{}", folder.display());
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=_dl_find_object");
    Ok(())
}

#[cfg(feature = "agent")]
fn prepare_agent() -> Result<(), String> {
    let out_folder = std::env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?;
    let out_folder = std::path::Path::new(&out_folder);

    let bindings = bindings::generate(out_folder)?;
    println!("cargo::rustc-env=JITPROF_BINDINGS={}", bindings.display());

    #[cfg(feature = "cli")]
    {
        let library = carried_agent::build(out_folder, &bindings)?
            .display()
            .to_string();
        println!("cargo::rustc-env=JITPROF_CARRIED_AGENT={library}");
    }
    Ok(())
}

/// `cargo install` copies no libraries, so the command embeds one, built from this same package.
#[cfg(feature = "cli")]
mod carried_agent {
    use std::env;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    /// Runs cargo once more, for the agent alone, and returns the path of the library.
    pub fn build(out_folder: &Path, bindings: &Path) -> Result<PathBuf, String> {
        println!("cargo::rerun-if-changed=src");
        println!("cargo::rerun-if-changed=Cargo.toml");
        // Linters and unit tests make no command, so for them any file will do.
        println!("cargo::rerun-if-env-changed=JITPROF_SKIP_CARRIED_AGENT");
        if env::var_os("JITPROF_SKIP_CARRIED_AGENT").is_some() {
            return Ok(bindings.to_owned());
        }
        let target = variable("TARGET")?;
        let target_folder = out_folder.join("agent");

        let mut cargo = Command::new(variable("CARGO")?);
        cargo
            .args(["build", "--lib", "--release"])
            .args(["--no-default-features", "--features", "_agent-code"])
            .args(["--target", &target])
            .arg("--target-dir")
            .arg(&target_folder)
            .env("JITPROF_BINDINGS", bindings);
        hide_outer_build(&mut cargo);
        run(cargo)?;
        Ok(target_folder.join(target).join("release/libjitprof.so"))
    }

    fn variable(name: &str) -> Result<String, String> {
        env::var(name).map_err(|error| format!("{name}: {error}"))
    }

    /// Removes the variables that describe this build, which the inner one would inherit.
    fn hide_outer_build(cargo: &mut Command) {
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("CARGO_FEATURE_") {
                cargo.env_remove(name);
            }
        }
        // The outer build's wrapper, and a fuzzer's instrumentation, are not for the agent.
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
        if env::var_os("CARGO_CFG_FUZZING").is_some() {
            cargo.env_remove("CARGO_ENCODED_RUSTFLAGS");
            cargo.env_remove("RUSTFLAGS");
        }
    }

    fn run(mut cargo: Command) -> Result<(), String> {
        const FAILED: &str = "the agent did not build; \
            cargo build --lib --no-default-features --features agent shows why";

        let output = cargo
            .output()
            .map_err(|error| format!("cannot run cargo: {error}"))?;
        if !output.status.success() {
            eprintln!("{}", String::from_utf8_lossy(&output.stderr));
            return Err(FAILED.to_owned());
        }
        Ok(())
    }
}

#[cfg(feature = "agent")]
mod bindings {
    use std::path::{Path, PathBuf};
    use std::{env, fs, io, panic};

    const NO_JDK: &str = "no JDK was found through JAVA_HOME or PATH. Install one \
        (Debian, Ubuntu: apt install default-jdk-headless; \
        Fedora: dnf install java-latest-openjdk-devel), or set JAVA_HOME to it";
    const NO_LIBCLANG: &str = "libclang was not found. Install it \
        (Debian, Ubuntu: apt install libclang-dev; \
        Fedora: dnf install clang-devel), or set LIBCLANG_PATH to its folder";

    /// Writes the bindings to a file in `out_folder`, and returns its path.
    pub fn generate(out_folder: &Path) -> Result<PathBuf, String> {
        let include = jdk_include_folder().ok_or(NO_JDK)?;
        write_stand_in_headers(out_folder).map_err(|error| error.to_string())?;
        let builder = builder(&[out_folder, &include, &include.join("linux")]);

        // bindgen panics when it cannot load libclang.
        let generated = catch_panic_quietly(|| builder.generate()).ok_or(NO_LIBCLANG)?;
        let bindings = generated.map_err(|error| {
            let folder = include.display();
            format!("cannot read the JVMTI headers in {folder}: {error}")
        })?;

        let path = out_folder.join("jvmti.rs");
        let text = bindings.to_string();
        // A newer file would have the agent compiled again after any change to the command.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(&path, text).map_err(|error| error.to_string())?;
        }
        Ok(path)
    }

    /// jni.h wants only `va_list` from the C library. Stand-ins spare a cross build its sysroot.
    fn write_stand_in_headers(folder: &Path) -> io::Result<()> {
        let stdarg = "typedef __builtin_va_list va_list;";
        fs::write(folder.join("stdio.h"), "")?;
        fs::write(folder.join("stdarg.h"), stdarg)
    }

    /// Only JVMTI's own types are generated, since the `jni` crate has those of JNI.
    fn builder(include_folders: &[&Path]) -> bindgen::Builder {
        let include_flags = include_folders
            .iter()
            .map(|folder| format!("-I{}", folder.display()));
        bindgen::builder()
            .header_contents("wrapper.h", "#include <jvmti.h>\n#include <jvmticmlr.h>")
            .clang_args(include_flags)
            .allowlist_recursively(false)
            .allowlist_type("_?(jvmti.*|PCStackInfo|jrawMonitorID)")
            .allowlist_type("jthread(Group)?|jlocation|jniNativeInterface")
            .allowlist_var("JVMTI_.*")
            .prepend_enum_name(false)
            .layout_tests(false)
    }

    /// Gives `None`, and prints nothing, if `work` panics.
    fn catch_panic_quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
        let usual_hook = panic::take_hook();
        panic::set_hook(Box::new(|_| {}));
        let result = panic::catch_unwind(panic::AssertUnwindSafe(work));
        panic::set_hook(usual_hook);
        result.ok()
    }

    /// Looks in `JAVA_HOME`, and then in the JDK of each `javac` on the `PATH`.
    fn jdk_include_folder() -> Option<PathBuf> {
        println!("cargo::rerun-if-env-changed=JAVA_HOME");
        let java_home = env::var_os("JAVA_HOME").map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let homes_on_path = env::split_paths(&path).filter_map(|folder| home_of_javac_in(&folder));
        java_home
            .into_iter()
            .chain(homes_on_path)
            .map(|home| home.join("include"))
            .find(|include| include.join("jvmticmlr.h").is_file())
    }

    /// The `javac` on the `PATH` is often a link to the one in its JDK's `bin`.
    fn home_of_javac_in(folder: &Path) -> Option<PathBuf> {
        let javac = folder.join("javac").canonicalize().ok()?;
        let bin = javac.parent()?;
        Some(bin.parent()?.to_owned())
    }
}
