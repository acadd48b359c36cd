//! `--debuginfod`, against elfutils' server and against ones that misbehave, all on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::later_debug_files::{Recording, recording_with_dwz};
use super::*;

crate::tests! {
    needs [Root, Program("cc"), Program("objcopy"), Program("readelf")];
    the_real_server_gives_names_shared_dwarf_and_code [Program("debuginfod"), Program("dwz"), Program("ip")],
    no_server_is_asked_without_the_flag_or_twice,
    a_lying_server_costs_only_names_and_leaves_no_trace,
    an_absent_silent_or_slow_server_is_passed_over,
    https_needs_a_certificate_that_the_system_trusts [Program("getent"), Program("openssl")],
}

/// Runs rperf with these servers, and with `cache` in the recording's folder.
fn with_servers(urls: &str, recording: &Recording, arguments: &str) -> Output {
    let mut rperf = command(&format!("{} {arguments} {}", rperf_path(), recording.file));
    rperf
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_CACHE_PATH", recording.scratch.path("cache"));
    rperf.env("SSL_CERT_FILE", recording.scratch.path("trusted.pem")).env_remove("SSL_CERT_DIR");
    rperf.env("no_proxy", "*").env("NO_PROXY", "*").env("DEBUGINFOD_MAXSIZE", "10000000");
    // The tests that wait for the limit ask for a short one.
    rperf.env("DEBUGINFOD_TIMEOUT", if urls.contains("impatient") { "1" } else { "60" });
    Process::spawn(&mut rperf).finish()
}

fn folded(urls: &str, recording: &Recording) -> Output {
    with_servers(urls, recording, "report --folded -s sym,srcline --debuginfod").success()
}

struct Mock {
    url: String,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` writes the whole response to a request for the recording's debug file.
    fn new(recording: &Recording, answer: impl Fn(&mut TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, paths: Arc::default() };
        let (paths, wanted) = (mock.paths.clone(), format!("{}/debuginfo", recording.build_id));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let path = word_after(&head[0], "GET");
                paths.lock().unwrap().push(path.clone());
                match path.ends_with(&wanted) {
                    true => answer(&mut stream),
                    false => respond(&mut stream, "404 Not Found", b""),
                }
            }
        });
        mock
    }

    fn serving(recording: &Recording, bytes: Vec<u8>) -> Self {
        Self::new(recording, move |stream| respond(stream, "200 OK", &bytes))
    }

    fn honest(recording: &Recording) -> Self {
        Self::serving(recording, fs::read(recording.scratch.path("kept/app.debug")).unwrap())
    }

    fn requests_with(&self, text: &str) -> usize {
        self.paths.lock().unwrap().iter().filter(|path| path.contains(text)).count()
    }
}

/// It has no length, so the body ends when the connection does.
fn respond(stream: &mut TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat()).ok();
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The server listens on every address, so it gets a network that has only loopback.
fn the_real_server_gives_names_shared_dwarf_and_code() {
    let isolated = thread::spawn(|| {
        // SAFETY: it changes only this thread's network namespace, and touches no memory.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        Process::run("ip link set lo up");
        use_the_real_server();
    });
    isolated.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

fn use_the_real_server() {
    let recording = recording_with_dwz("");
    let (scratch, port) = (&recording.scratch, 8002);
    run_in(scratch, "mv app kept/app");
    let line = format!("debuginfod -F -d :memory: -p {port} {}", scratch.path("kept"));
    let _server = Process::spawn(command(&line).env_remove("DEBUGINFOD_URLS"));
    let url = format!("http://127.0.0.1:{port}");
    // It answers before it has scanned the folder.
    let listing = eventually(|| {
        let listing = with_servers(&url, &recording, "annotate touch --stdio --debuginfod");
        if listing.stdout.contains("*page = 1;") { Ok(listing) } else { Err(listing.to_string()) }
    });
    assert!(listing.stdout.contains("1000 samples"), "{listing}");
    assert_faults(&folded(&url, &recording), INLINED, 1000);
    assert_eq!(
        run_in(scratch, &format!("ls cache/{}", recording.build_id)),
        "debuginfo\nexecutable\n"
    );
}

fn no_server_is_asked_without_the_flag_or_twice() {
    let recording = Recording::new("", "-g");
    let server = Mock::honest(&recording);
    let url = format!("{}/below/", server.url);
    assert_faults(
        &with_servers(&url, &recording, "report --folded -s sym,srcline").success(),
        INLINED,
        0,
    );
    assert_eq!(server.requests_with(""), 0);
    for _ in 0..2 {
        assert_faults(&folded(&url, &recording), INLINED, 1000);
        assert_eq!(server.requests_with(&format!("/below/buildid/{}", recording.build_id)), 1);
    }
    with_servers("", &recording, "report --debuginfod").assert_refusal(1, &["DEBUGINFOD_URLS"]);
}

fn a_lying_server_costs_only_names_and_leaves_no_trace() {
    let recording = Recording::new("", "-g");
    let scratch = &recording.scratch;
    let other = fs::read(scratch.compile("inlined.c", "other", "-g -Dwalk=stale")).unwrap();
    let start = fs::read(scratch.path("kept/app.debug")).unwrap()[..2000].to_vec();
    let endless = |stream: &mut TcpStream| {
        respond(stream, "200 OK", b"\x7fELF");
        while stream.write_all(&[0; 4096]).is_ok() {}
    };
    let liars = [
        (Mock::serving(&recording, other), "of another build"),
        (Mock::serving(&recording, start), "damaged"),
        (Mock::serving(&recording, b"<html>".into()), "not an ELF file"),
        (Mock::new(&recording, endless), "DEBUGINFOD_MAXSIZE"),
        (Mock::new(&recording, |stream| respond(stream, "503 Busy", b"")), "503"),
    ];
    for (liar, complaint) in &liars {
        let output = folded(&liar.url, &recording);
        assert!(output.stdout.contains("app+0x") && !output.stdout.contains("stale"), "{output}");
        assert!(output.stderr.contains(complaint), "{output}");
        assert_eq!(run_in(scratch, "mkdir -p cache; ls -A cache"), "");
    }
    let urls = format!("{} {}", liars[0].0.url, Mock::honest(&recording).url);
    assert_faults(&folded(&urls, &recording), INLINED, 1000);
}

fn an_absent_silent_or_slow_server_is_passed_over() {
    let recording = Recording::new("", "-g");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let slow = Mock::new(&recording, |stream| {
        respond(stream, "200 OK", b"\x7f");
        while stream.write_all(b"E").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    let (absent, silent) = (free_port(), silent.local_addr().unwrap());
    let urls = format!("http://user:secret@127.0.0.1:{absent} {silent}/impatient {}", slow.url);
    let output = folded(&urls, &recording);
    assert!(output.stdout.contains("app+0x"), "{output}");
    assert_eq!(output.stderr.matches("check DEBUGINFOD_URLS").count(), 3, "{output}");
    assert!(!output.stderr.contains("secret"), "{output}");
    let urls = format!("127.0.0.1:{absent} {}", Mock::honest(&recording).url);
    assert_faults(&folded(&urls, &recording), INLINED, 1000);
}

fn https_needs_a_certificate_that_the_system_trusts() {
    let recording = Recording::new("", "-g");
    let (scratch, port) = (&recording.scratch, free_port());
    scratch
        .copy(scratch.path("kept/app.debug"), &format!("buildid/{}/debuginfo", recording.build_id));
    run_in(
        scratch,
        "for name in trusted server; do
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
                 -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE \
                 -keyout $name.key -out $name.pem
         done",
    );
    let line = format!("openssl s_server -WWW -accept 127.0.0.1:{port} -key server.key");
    let server = Process::spawn(command(&line).current_dir(scratch.path(".")));
    server.await_output(|output| output.stdout.contains("ACCEPT"));
    let url = format!("https://localhost:{port}");
    let refused = folded(&url, &recording);
    assert!(
        refused.stderr.contains("certificate") && refused.stdout.contains("app+0x"),
        "{refused}"
    );
    scratch.copy(scratch.path("server.pem"), "trusted.pem");
    assert_faults(&folded(&url, &recording), INLINED, 1000);
}
