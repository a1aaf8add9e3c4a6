//! Generates the JVMTI bindings from a JDK's headers, and builds the copy of the agent that the
//! command carries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The JVM unloads an agent whose attach failed, but callbacks and trampolines must outlive
    // that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // By this name a later attach reaches the loaded library, even after its file is gone.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitprof.so");

    #[cfg(feature = "agent")]
    {
        let result = bindings::generate();
        #[cfg(feature = "cli")]
        let result = result.and_then(|bindings| carried_agent::build(&bindings));
        if let Err(message) = result {
            println!("cargo::error={message}");
        }
    }
}

/// `cargo install` copies no libraries, so the command embeds one, built from this same package.
#[cfg(feature = "cli")]
mod carried_agent {
    use std::env;
    use std::path::Path;
    use std::process::Command;

    pub fn build(bindings: &Path) -> Result<(), String> {
        println!("cargo::rerun-if-changed=src\ncargo::rerun-if-changed=Cargo.toml");
        let variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
        let (target, folder) = (
            variable("TARGET")?,
            Path::new(&variable("OUT_DIR")?).join("agent"),
        );

        let mut cargo = Command::new(variable("CARGO")?);
        cargo
            .args([
                "build",
                "--lib",
                "--release",
                "--no-default-features",
                "--features",
                "_agent-code",
                "--target",
                &target,
                "--target-dir",
            ])
            .arg(&folder);
        cargo.env("JITPROF_BINDINGS", bindings);
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_FEATURE_"))
        {
            cargo.env_remove(name);
        }
        // Under clippy or a fuzzer, the outer build's wrapper and instrumentation are not for the
        // agent.
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
        if env::var_os("CARGO_CFG_FUZZING").is_some() {
            cargo
                .env_remove("CARGO_ENCODED_RUSTFLAGS")
                .env_remove("RUSTFLAGS");
        }
        let output = cargo
            .output()
            .map_err(|error| format!("cannot run cargo: {error}"))?;
        if !output.status.success() {
            eprintln!("{}", String::from_utf8_lossy(&output.stderr));
            return Err("the agent did not build; cargo build --lib --no-default-features --features agent shows why"
                .to_owned());
        }
        println!(
            "cargo::rustc-env=JITPROF_CARRIED_AGENT={}",
            folder.join(target).join("release/libjitprof.so").display()
        );
        Ok(())
    }
}

#[cfg(feature = "agent")]
mod bindings {
    use std::path::{Path, PathBuf};
    use std::{env, fs, panic};

    pub fn generate() -> Result<PathBuf, String> {
        let include = jdk_include_folder()?;
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
        // jni.h wants only `va_list` from the C library. Stand-ins spare a cross build its sysroot.
        fs::write(out.join("stdio.h"), "").map_err(|error| error.to_string())?;
        fs::write(out.join("stdarg.h"), "typedef __builtin_va_list va_list;")
            .map_err(|error| error.to_string())?;

        let builder = bindgen::builder()
            .header_contents("wrapper.h", "#include <jvmti.h>\n#include <jvmticmlr.h>")
            .clang_args([&out, &include, &include.join("linux")].map(|folder| format!("-I{}", folder.display())))
            .allowlist_recursively(false)
            .allowlist_type("_?(jvmti.*|PCStackInfo|jrawMonitorID)|jthread(Group)?|jlocation|jniNativeInterface")
            .allowlist_var("JVMTI_.*")
            .prepend_enum_name(false)
            .layout_tests(false);

        let bindings = out.join("jvmti.rs");
        println!("cargo::rustc-env=JITPROF_BINDINGS={}", bindings.display());
        // bindgen panics when it cannot load libclang.
        panic::set_hook(Box::new(|_| {}));
        let generated = panic::catch_unwind(panic::AssertUnwindSafe(|| builder.generate()));
        drop(panic::take_hook());
        generated
            .map_err(|_| {
                "libclang was not found. Install it (Debian, Ubuntu: apt install libclang-dev; \
                 Fedora: dnf install clang-devel), or set LIBCLANG_PATH to its folder"
            })?
            .map_err(|error| {
                format!(
                    "cannot read the JVMTI headers in {}: {error}",
                    include.display()
                )
            })?
            .write_to_file(&bindings)
            .map_err(|error| error.to_string())?;
        Ok(bindings)
    }

    fn jdk_include_folder() -> Result<PathBuf, String> {
        println!("cargo::rerun-if-env-changed=JAVA_HOME");
        let path = env::var_os("PATH").unwrap_or_default();
        let of_javac = env::split_paths(&path)
            .filter_map(|folder| folder.join("javac").canonicalize().ok())
            .filter_map(|javac| javac.ancestors().nth(2).map(Path::to_owned));
        (env::var_os("JAVA_HOME").map(PathBuf::from).into_iter().chain(of_javac))
            .map(|home| home.join("include"))
            .find(|include| include.join("jvmticmlr.h").is_file())
            .ok_or_else(|| {
                "no JDK was found through JAVA_HOME or PATH. Install one (Debian, Ubuntu: apt install \
                 default-jdk-headless; Fedora: dnf install java-latest-openjdk-devel), or set JAVA_HOME to it"
                    .to_owned()
            })
    }
}
