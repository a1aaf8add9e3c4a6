//! A strict stand-in, on the loopback interface, for Pyroscope and for an OTLP collector.
//!
//! It refuses what their protocols and Pyroscope's default limits refuse, and can be made to fail.

mod otlp;
pub mod push;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use flate2::read::GzDecoder;
use nix::sys::socket::{setsockopt, sockopt};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// One type of value of one profile.
#[derive(Clone, Debug)]
pub struct StoredProfile {
    pub id: String,
    pub labels: BTreeMap<String, String>,
    /// `TYPE:UNIT:PERIOD_TYPE:PERIOD_UNIT`
    pub kind: String,
    /// These two are in nanoseconds.
    pub start: u64,
    pub duration: u64,
    /// Each has its frames root first, with semicolons between them.
    pub stacks: Vec<(String, i64)>,
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

pub enum Answer {
    /// It stores the request's profiles, unless they break a rule.
    Judge,
    /// It judges at once, and answers at the next multiple of this time, as Pyroscope does when it has flushed.
    OnTick(Duration),
    /// The status, any further lines of the head, and the body.
    Refuse(u16, &'static str, Vec<u8>),
    /// It says nothing until the client gives up.
    Hang,
    Reset,
}

#[derive(Default)]
pub struct Records {
    pub requests: Vec<Request>,
    pub profiles: Vec<StoredProfile>,
    pub broken_rules: Vec<String>,
}

type Policy = dyn Fn(usize, &Request) -> Answer + Send + Sync;

pub struct TestStore {
    pub url: String,
    records: Arc<Mutex<Records>>,
}

impl TestStore {
    pub fn healthy() -> Self {
        Self::start(None, |_, _| Answer::Judge)
    }

    /// `policy` is given each request, and how many have come before it.
    pub fn start(
        tls: Option<Arc<ServerConfig>>,
        policy: impl Fn(usize, &Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let store = Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            records: Arc::default(),
        };
        let server = Server {
            records: Arc::clone(&store.records),
            policy: Arc::new(policy),
            tls,
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(&socket));
            }
        });
        store
    }

    pub fn requests(&self) -> Vec<Request> {
        self.records.lock().unwrap().requests.clone()
    }

    /// Those whose kind starts with `kind`, as they came. Asserts that no rule has been broken.
    #[track_caller]
    pub fn profiles(&self, kind: &str) -> Vec<StoredProfile> {
        let records = self.records.lock().unwrap();
        assert_eq!(records.broken_rules, [""; 0]);
        let wanted = records
            .profiles
            .iter()
            .filter(|profile| profile.kind.starts_with(kind));
        wanted.cloned().collect()
    }
}

/// The sum of the values of the stacks that hold `part`.
pub fn sum_with(profiles: &[StoredProfile], part: &str) -> u64 {
    let stacks = profiles.iter().flat_map(|profile| &profile.stacks);
    stacks
        .filter(|(stack, _)| stack.contains(part))
        .map(|&(_, value)| value as u64)
        .sum()
}

/// Asserts that each period starts where the one before it has ended.
#[track_caller]
pub fn assert_no_gap(profiles: &[StoredProfile]) {
    for pair in profiles.windows(2) {
        assert_eq!(pair[0].start + pair[0].duration, pair[1].start);
    }
}

#[derive(Clone)]
struct Server {
    records: Arc<Mutex<Records>>,
    policy: Arc<Policy>,
    tls: Option<Arc<ServerConfig>>,
}

impl Server {
    fn serve(&self, socket: &TcpStream) {
        if let Some(config) = &self.tls {
            let connection = ServerConnection::new(Arc::clone(config)).unwrap();
            self.converse(StreamOwned::new(connection, socket), socket);
        } else {
            self.converse(socket, socket);
        }
    }

    fn converse(&self, stream: impl Read + Write, socket: &TcpStream) {
        let mut stream = BufReader::new(stream);
        while let Some(request) = read_request(&mut stream) {
            let mut records = self.records.lock().unwrap();
            let answer = (self.policy)(records.requests.len(), &request);
            records.requests.push(request.clone());
            let wait = match answer {
                Answer::OnTick(tick) => {
                    tick.as_nanos()
                        - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() % tick.as_nanos()
                }
                _ => 0,
            };
            let (status, head, body) = match answer {
                Answer::Judge | Answer::OnTick(_) => judge(&request, &mut records),
                Answer::Refuse(status, head, body) => (status, head, body),
                Answer::Hang => continue,
                Answer::Reset => {
                    let at_once = libc::linger {
                        l_onoff: 1,
                        l_linger: 0,
                    };
                    return setsockopt(socket, sockopt::Linger, &at_once).unwrap();
                }
            };
            drop(records);
            thread::sleep(Duration::from_nanos(wait as u64));
            let head = format!(
                "HTTP/1.1 {status} X\r\n{head}Content-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = stream
                .get_mut()
                .write_all(&[head.as_bytes(), &body].concat());
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head).ok()? == 0 {
            return None;
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).unwrap();
    assert_eq!(parsed.method, Some("POST"));
    let entry_of = |header: &httparse::Header| {
        let value = String::from_utf8(header.value.to_vec()).unwrap();
        (header.name.to_ascii_lowercase(), value)
    };
    let mut request = Request {
        // A request to a proxy has the whole URL.
        path: parsed
            .path?
            .parse::<ureq::http::Uri>()
            .ok()?
            .path()
            .to_owned(),
        headers: parsed.headers.iter().map(entry_of).collect(),
        body: Vec::new(),
    };
    request.body = vec![0; request.header("content-length").parse().unwrap()];
    stream.read_exact(&mut request.body).ok()?;
    Some(request)
}

fn judge(request: &Request, records: &mut Records) -> (u16, &'static str, Vec<u8>) {
    let decoded = match (&*request.path, request.header("content-type")) {
        ("/push.v1.PusherService/Push", "application/proto") => push::decode(&request.body),
        ("/v1development/profiles", "application/x-protobuf") => otlp::decode(request),
        other => Err(format!("nothing takes {other:?}")),
    };
    let is_repeated = |new: &StoredProfile| {
        let is_same = |old: &StoredProfile| {
            (old.start, &old.kind, &old.labels) == (new.start, &new.kind, &new.labels)
        };
        records.profiles.iter().any(is_same)
    };
    match decoded {
        Ok(profiles) if !profiles.iter().any(is_repeated) => {
            records.profiles.extend(profiles);
            return (200, "", Vec::new());
        }
        Ok(_) => records
            .broken_rules
            .push("a series has two profiles of one time".to_owned()),
        Err(rule) => records.broken_rules.push(rule),
    }
    (400, "", Vec::new())
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

fn gunzip(packed: &[u8]) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = GzDecoder::new(packed).read_to_end(&mut bytes);
    read.map_err(|error| error.to_string())?;
    Ok(bytes)
}
