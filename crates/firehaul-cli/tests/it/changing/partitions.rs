//! A request that a network partition held up does not land after the job has moved on.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use firehaul_sandbox::Action;
use serde_json::json;
use socket2::{SockFilter, SockRef};

use super::for_each;
use crate::process::{Process, is_write, nth};
use crate::support::{STORES, Scene, TABLE, eventually};

/// Makes a write larger than all else that a client sends.
const PADDING: usize = 2000;
const LAST_VERSION: u64 = 5;

/// Stands between the job and the sandbox, and can lose every packet of the connections that are open.
#[derive(Clone)]
struct Proxy {
    address: SocketAddr,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
}

struct Link {
    client: TcpStream,
    client_port: u16,
    is_cut: AtomicBool,
    has_ended: AtomicBool,
}

impl Proxy {
    fn start(sandbox: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), links: Arc::default() };
        let links = proxy.links.clone();
        std::thread::spawn(move || {
            while let Ok((client, from)) = listener.accept() {
                let link = Arc::new(Link {
                    client,
                    client_port: from.port(),
                    is_cut: false.into(),
                    has_ended: false.into(),
                });
                links.lock().unwrap().push(link.clone());
                link.relay(TcpStream::connect(sandbox).unwrap());
            }
        });
        proxy
    }

    fn cut_links(&self) -> Vec<Arc<Link>> {
        self.links.lock().unwrap().iter().filter(|link| link.is_cut.load(SeqCst)).cloned().collect()
    }

    /// The kernel then neither delivers nor acknowledges what the client sends. New connections work.
    fn cut(&self) {
        const RETURN: u16 = 0x06;
        for link in self.links.lock().unwrap().iter() {
            SockRef::from(&link.client).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
            link.is_cut.store(true, SeqCst);
        }
    }

    /// Whether a whole write waits in the client's socket.
    fn holds_up_a_write(&self) -> bool {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let unsent = |link: &Arc<Link>| {
            let ends = format!(":{:04X} 0100007F:{:04X} ", link.client_port, self.address.port());
            let (_, state_and_queues) = sockets.split_once(&ends)?;
            usize::from_str_radix(state_and_queues.get(3..11)?, 16).ok()
        };
        self.cut_links().iter().filter_map(unsent).any(|bytes| bytes > PADDING)
    }

    /// Lets packets through again, and waits until each old connection has delivered all that it will.
    fn heal(&self) {
        let links = self.cut_links();
        assert!(!links.is_empty());
        links.iter().for_each(|link| SockRef::from(&link.client).detach_filter().unwrap());
        eventually(|| links.iter().all(|link| link.has_ended.load(SeqCst)));
    }
}

impl Link {
    fn relay(self: Arc<Self>, server: TcpStream) {
        let (link, mut replies) = (self.clone(), server.try_clone().unwrap());
        [&self.client, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
        std::thread::spawn(move || std::io::copy(&mut replies, &mut &link.client));
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(count @ 1..) = (&self.client).read(&mut buffer) {
                let _ = (&server).write_all(&buffer[..count]);
            }
            // The sandbox gets time to apply what came last.
            std::thread::sleep(Duration::from_millis(200));
            self.has_ended.store(true, SeqCst);
        });
    }
}

/// An import of one key's versions, whose connection is cut once the first has arrived.
fn partitioned(address: &str) -> (Scene, Proxy, impl Fn(&Scene, &str) -> Command) {
    let scene = Scene::new();
    let (key_field, column) = if address == TABLE { ("__key__", "cf:") } else { ("__name__", "") };
    let line = |version| {
        let fields = json!({key_field: "a", format!("{column}v"): version, format!("{column}padding"): "x".repeat(PADDING)});
        format!("{fields}\n")
    };
    scene.write("in.jsonl", (0..=LAST_VERSION).map(line).collect::<String>());
    let proxy = Proxy::start(scene.sandbox.address());
    let (network, mut is_moment) = (proxy.clone(), nth(1, is_write));
    scene.sandbox.intercept(move |call| {
        if is_moment(call) {
            network.cut();
        }
        Action::Serve
    });
    // A buffer of one keeps a row's writes from travelling together.
    let import = format!("import in.jsonl {address} --buffer-max-count 1 --give-up-after 5s");
    let host = proxy.address.to_string();
    let command = move |scene: &Scene, flags: &str| {
        let mut command = scene.job(&format!("{import} {flags}"));
        command.env("FIRESTORE_EMULATOR_HOST", &host).env("BIGTABLE_EMULATOR_HOST", &host);
        command
    };
    (scene, proxy, command)
}

#[test]
fn a_write_left_in_a_stopped_jobs_socket_does_not_land_after_the_resume() {
    for_each(super::pairs(&STORES, &["KILL", "TERM"]), |(address, signal)| {
        let (scene, proxy, command) = partitioned(address);
        let (process, mut is_stopped) = (Process::default(), false);
        process.run(&mut command(&scene, ""), |_| {
            if !is_stopped && proxy.holds_up_a_write() {
                process.signal(signal);
                is_stopped = true;
            }
        });
        assert!(is_stopped);
        process.run(&mut command(&scene, "--resume"), |_| {}).exits(0);
        proxy.heal();
        assert_eq!(scene.store(address).get("a").unwrap()["v"], LAST_VERSION);
    });
}

#[test]
fn a_job_gives_up_a_silent_connection_and_no_write_lands_from_it_later() {
    for_each(STORES, |address| {
        let (scene, proxy, command) = partitioned(address);
        Process::default().run(&mut command(&scene, ""), |_| {}).exits(0);
        proxy.heal();
        assert_eq!(scene.store(address).get("a").unwrap()["v"], LAST_VERSION);
    });
}
