//! Races with the JVM's making of stubs, each provoked many times over.

use std::fs;
use std::io::{BufRead, BufReader};

use crate::support::agent;
use crate::support::jdks::{Jdk, java};
use crate::support::process::status_field;
use crate::support::sandbox::Sandbox;
use crate::{args, scaled};

/// Repeats `template` for each method of `Megamorphic`, with the method's number in place of `#`.
fn for_each_method(template: &str) -> String {
    (0..1500)
        .map(|number| template.replace('#', &number.to_string()))
        .collect()
}

/// A program whose interface calls all turn megamorphic once the file `args[0]` exists. The JVM
/// makes a stub for each.
fn megamorphic_program() -> String {
    let declarations = for_each_method("void m#();");
    let implementations = for_each_method("public void m#() {}");
    let call_sites = for_each_method("static void call#(Face face) { face.m#(); }");
    let calls = for_each_method("call#(face);");
    format!(
        r#"public class Megamorphic {{
            interface Face {{ {declarations} }}
            static class First implements Face {{ {implementations} }}
            static class Second implements Face {{ {implementations} }}
            {call_sites}
            static void callAll(Face face) {{ {calls} }}
            public static void main(String[] args) throws Exception {{
                Face first = new First(), second = new Second();
                for (int i = 0; i < 400; i++) callAll(first);
                System.out.println("ready");
                while (!new java.io.File(args[0]).exists()) {{}}
                callAll(second);
                System.out.println("done");
                Thread.sleep(60_000);
            }}
        }}"#
    )
}

/// JDK-8212155 kills a JVM that is making such a stub as the event for stubs is turned on.
#[test]
fn attaching_while_calls_turn_megamorphic() {
    let sandbox = Sandbox::new();
    let source = sandbox.write("Megamorphic.java", megamorphic_program());
    sandbox.run(args![Jdk::V8.tool("javac"), source]);
    let flags = "-Xbatch -XX:TieredStopAtLevel=1 -XX:-Inline -XX:-UsePerfData";
    for jdk in [Jdk::V8, Jdk::V11] {
        for _ in 0..scaled(8, 200) {
            // The program waits for the folder that the agent makes as it starts.
            let mut jvm = sandbox.start(args![jdk.tool("java"), flags, "Megamorphic dumps"]);
            sandbox.attach(jvm.pid(), "dir=dumps");
            let mut line = String::new();
            BufReader::new(jvm.child.stdout.as_mut().unwrap())
                .read_line(&mut line)
                .unwrap();
            assert_eq!(line, "done\n");
            drop(jvm);
            fs::remove_dir_all(sandbox.path("dumps")).unwrap();
        }
    }
}

fn first_allowed_core() -> u32 {
    let list = status_field(std::process::id(), "Cpus_allowed_list").unwrap();
    list.split(['-', ',']).next().unwrap().parse().unwrap()
}

/// On one busy core, the compiler thread is often in the middle of a stub when the agent has the
/// stubs replayed.
#[test]
fn starting_with_a_starved_compiler_thread() {
    const AT_ONCE: u32 = 4;

    let core = first_allowed_core();
    for jdk in [Jdk::V21, Jdk::V25] {
        let command = args!["taskset -c", core, java(jdk), agent("log=quiet"), "Empty"];
        let start_again_and_again = || {
            for _ in 0..scaled(60, 2000) / AT_ONCE {
                assert_eq!(Sandbox::new().run(command.clone()).stderr, "");
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..AT_ONCE {
                scope.spawn(start_again_and_again);
            }
        });
    }
}
