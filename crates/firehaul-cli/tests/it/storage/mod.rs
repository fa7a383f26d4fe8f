//! `gs://` URLs, against a stand-in for Cloud Storage.

mod server;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::http::request::Parts;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use self::server::{Bucket, serve};
use crate::service::cloud::{Cloud, SECRET, certify, listen};
use crate::support::{Ended, Scene, USERS, record, records, run};

struct Storage {
    scene: Scene,
    address: SocketAddr,
    bucket: Arc<Mutex<Bucket>>,
}

impl Storage {
    fn new() -> Self {
        let scene = Scene::new();
        let (address, bucket) = serve(&scene);
        Self { scene, address, bucket }
    }

    fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }

    fn script(&self, script: impl FnMut(&Parts, &mut Bucket) -> Option<u16> + Send + 'static) {
        self.bucket().script = Some(Box::new(script));
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.bucket().objects[name].1.clone()).unwrap()
    }

    fn names(&self) -> Vec<String> {
        self.bucket().objects.keys().cloned().collect()
    }

    fn run(&self, arguments: &str) -> Ended {
        let mut command = self.scene.command(arguments);
        // These would be an error if they were looked for.
        command.env("GOOGLE_APPLICATION_CREDENTIALS", "missing.json");
        run(command.env("STORAGE_EMULATOR_HOST", format!("http://{}", self.address)))
    }

    fn leaves_no_state(&self) -> bool {
        std::fs::read_dir(self.scene.path(".local/state/firehaul")).unwrap().next().is_none()
    }
}

/// More than one request moves.
fn large() -> String {
    let text = "x".repeat(10_000);
    (0..1000).map(|key| format!("{{\"__name__\":\"{key}\",\"s\":\"{text}\"}}\n")).collect()
}

fn is_second_piece(request: &Parts) -> bool {
    request.headers.get("range").is_some_and(|range| !range.as_bytes().starts_with(b"bytes=0-"))
}

#[test]
fn an_export_goes_to_a_bucket_and_comes_back_in_any_format_with_no_credentials_for_an_emulator() {
    let storage = Storage::new();
    storage.scene.import(records(USERS, 100), USERS, "").exits(0);
    let lines = storage.run(&format!("export {USERS} --max-parallelism 1")).exits(0).stdout;
    for name in ["a+b%20é.jsonl", "d/out.jsonl.zst", "out.json.gz"] {
        storage
            .run(&format!("export {USERS} gs://b/{name} --max-parallelism 1"))
            .exits(0)
            .says("is on the emulator at");
        assert!(storage.names().contains(&name.into()));
        assert_eq!(storage.run(&format!("export gs://b/{name}")).exits(0).stdout, lines);
    }
    assert!(storage.bucket().tokens.iter().all(Option::is_none) && storage.leaves_no_state());
}

#[test]
fn a_prefix_is_read_as_a_folder() {
    let storage = Storage::new();
    for (key, name) in
        ["d/a.jsonl", "d/e/b.json", "d/e/c.jsonl", "d/_SUCCESS", "d2/x.jsonl"].iter().enumerate()
    {
        storage.bucket().put(name, record(USERS, key));
    }
    ["d/", "d/e/", "d/empty.jsonl"].iter().for_each(|name| storage.bucket().put(name, ""));
    for url in ["gs://b/d", "gs://b/d/"] {
        storage.run(&format!("import {url} {USERS}")).exits(0).says("not data: _SUCCESS\n");
        assert_eq!(storage.scene.keys(), ["0", "1", "2"]);
    }
}

#[test]
fn an_object_that_was_compressed_on_its_way_up_is_read_whole() {
    let storage = Storage::new();
    storage.scene.write("in.jsonl", records(USERS, 3));
    storage.run("export in.jsonl in.jsonl.gz").exits(0);
    for name in ["a.jsonl", "a.jsonl.gz"] {
        storage.bucket().put(name, std::fs::read(storage.scene.path("in.jsonl.gz")).unwrap());
        storage.bucket().gzip_encoded.push(name.into());
        assert_eq!(
            storage.run(&format!("export gs://b/{name}")).exits(0).stdout,
            records(USERS, 3)
        );
    }
}

#[test]
fn a_wrong_url_is_an_error_before_anything_is_read() {
    let storage = Storage::new();
    storage.bucket().put("d/a.jsonl", "");
    for (arguments, status, cause) in [
        (format!("import gs://b/none {USERS}"), 1, "no such object or folder"),
        (format!("import gs://none/a {USERS}"), 1, "no such bucket"),
        (format!("import gs:///a {USERS}"), 2, "gs://BUCKET/NAME"),
        (format!("export {USERS} gs://none/a"), 1, "no such bucket"),
        (format!("export {USERS} gs://b/d"), 2, "is a folder"),
        (format!("export {USERS} gs://b"), 2, "is a folder"),
        (format!("export {USERS} gs://b/d/a.jsonl"), 2, "--overwrite"),
    ] {
        storage.run(&arguments).exits(status).says(cause);
    }
}

#[test]
fn a_read_rides_out_refusals_and_resumes_only_in_the_same_generation() {
    let storage = Storage::new();
    storage.bucket().put("in.jsonl", large());
    let mut refusals = [503, 429, 403].into_iter();
    storage.script(move |request, _| is_second_piece(request).then(|| refusals.next())?);
    let command = format!("import gs://b/in.jsonl {USERS} --json");
    storage.run(&command).exits(1).says("403");
    let original = storage.bucket().objects.clone();
    storage.bucket().put("in.jsonl", large());
    storage.run(&format!("{command} --resume")).exits(2).says("generation 2");
    storage.bucket().objects = original;
    assert_eq!(
        storage.run(&format!("{command} --resume")).exits(0).says("before the resume").counts(),
        [1000, 0, 0, 0]
    );
}

#[test]
fn a_conversion_that_stops_part_of_the_way_resumes_without_repeating_a_record() {
    let storage = Storage::new();
    storage.bucket().put("in.jsonl", large());
    let mut refusal = Some(403);
    storage.script(move |request, _| refusal.take_if(|_| is_second_piece(request)));
    storage.run("export gs://b/in.jsonl out.jsonl").exits(1);
    storage.run("export gs://b/in.jsonl out.jsonl --resume").exits(0).says("before the resume");
    assert!(storage.scene.read("out.jsonl") == large());
}

#[test]
fn an_object_that_is_replaced_during_a_read_is_not_mixed_with_its_successor() {
    let storage = Storage::new();
    storage.bucket().put("in.jsonl", large());
    storage.script(|request, bucket| {
        is_second_piece(request).then(|| bucket.put("in.jsonl", large().replace('x', "y")));
        None
    });
    storage.run("export gs://b/in.jsonl").exits(1).says("was replaced").never_says("yyy");
}

#[test]
fn an_object_that_appears_during_a_job_is_replaced_only_on_request() {
    for content in [records(USERS, 3), large()] {
        let storage = Storage::new();
        storage.scene.write("in.jsonl", &content);
        let mut rival = Some("precious");
        storage.script(move |request, bucket| {
            rival.take_if(|_| request.method == "PUT").inspect(|rival| bucket.put("out", *rival));
            None
        });
        storage.run("export in.jsonl gs://b/out").exits(2).says("--overwrite");
        assert_eq!((storage.names(), storage.text("out")), (vec!["out".into()], "precious".into()));
        storage.run("export in.jsonl gs://b/out --resume --overwrite").exits(0);
        assert!(storage.text("out") == content);
    }
}

#[test]
fn a_failed_upload_leaves_nothing_in_the_bucket_and_resumes_without_reading_again() {
    let storage = Storage::new();
    storage.scene.import(large(), USERS, "").exits(0);
    let mut refusal = Some(403);
    storage.script(move |request, _| {
        refusal.take_if(|_| request.uri.query().is_some_and(|query| query.contains("partNumber=2")))
    });
    let command = format!("export {USERS} gs://b/out.json --json");
    storage.run(&command).exits(1).says("roles/storage.objectUser");
    assert!(storage.names().is_empty() && storage.bucket().uploads.is_empty());
    storage.scene.sandbox.intercept(|_| panic!("the store was read again"));
    assert_eq!(storage.run(&format!("{command} --resume")).exits(0).counts(), [1000, 0, 0, 0]);
    assert_eq!(storage.names(), ["out.json", "out.json.firehaul-manifest"]);
    assert_eq!(
        serde_json::from_str::<Vec<serde_json::Value>>(&storage.text("out.json")).unwrap().len(),
        1000
    );
    assert!(storage.leaves_no_state());
}

/// Reads `gs://b/in` through TLS, signed in as a user.
fn signed_in() -> (Cloud, Command, Arc<Mutex<Bucket>>) {
    let cloud = Cloud::new();
    let (plain, bucket) = serve(&cloud.scene);
    bucket.lock().unwrap().put("in", records(USERS, 1));
    let mut config = certify(&cloud.scene, "storage.pem");
    config.alpn_protocols.clear();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let front = listen(&cloud.scene, move |socket| {
        let handshake = acceptor.accept(socket);
        async move {
            let (mut client, mut server) = (handshake.await?, TcpStream::connect(plain).await?);
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
    });
    let mut command =
        cloud.scene.command(&format!("export gs://b/in --storage-endpoint https://{front}"));
    command.env("SSL_CERT_FILE", "storage.pem").env("GOOGLE_APPLICATION_CREDENTIALS", "user.json");
    (cloud, command, bucket)
}

#[test]
fn requests_carry_the_same_credentials_as_the_stores_and_an_echo_of_them_is_not_shown() {
    let (_cloud, mut command, bucket) = signed_in();
    assert_eq!(run(&mut command).exits(0).stdout, records(USERS, 1));
    assert_eq!(bucket.lock().unwrap().tokens, vec![Some("Bearer s3cr3t-1".to_owned()); 3]);
    bucket.lock().unwrap().script =
        Some(Box::new(|request, _| (request.method == "GET").then_some(401)));
    run(&mut command).exits(1).says("[token]").never_says(SECRET);
}

#[test]
fn a_token_that_expires_between_tries_is_replaced() {
    let (_cloud, mut command, bucket) = signed_in();
    let mut refusals = [503, 401].into_iter();
    bucket.lock().unwrap().script =
        Some(Box::new(move |request, _| (request.method == "GET").then(|| refusals.next())?));
    assert_eq!(run(&mut command).exits(0).stdout, records(USERS, 1));
    assert_eq!(bucket.lock().unwrap().tokens.pop().unwrap().unwrap(), "Bearer s3cr3t-2");
}

#[test]
fn an_outage_is_waited_out_for_as_long_as_the_job_is_told_to() {
    let storage = Storage::new();
    storage.bucket().put("in.jsonl", records(USERS, 1));
    storage.script(|request, _| (request.method == "GET").then_some(503));
    storage
        .run(&format!("import gs://b/in.jsonl {USERS} --give-up-after 200ms"))
        .exits(1)
        .says("503");
}

#[test]
fn missing_credentials_or_an_untrusted_certificate_stop_the_job_and_nothing_is_sent() {
    let (_cloud, mut command, bucket) = signed_in();
    run(command.env("SSL_CERT_FILE", "trusted.pem")).exits(1).says("certificate");
    command.env("SSL_CERT_FILE", "storage.pem").env_remove("GOOGLE_APPLICATION_CREDENTIALS");
    run(&mut command).exits(1).says("gcloud auth application-default login");
    assert!(bucket.lock().unwrap().tokens.is_empty());
}

#[test]
fn a_manifest_goes_to_the_bucket_with_its_file_and_is_heeded_there() {
    let storage = Storage::new();
    storage.scene.import(records(USERS, 3), USERS, "").exits(0);
    for (output, project) in [("users.jsonl.zst", "q"), ("all/", "r")] {
        storage.run(&format!("export {USERS} gs://b/{output}")).exits(0);
        storage.run(&format!("import gs://b/{output} firestore://{project}")).exits(0);
        storage.run(&format!("verify {USERS} firestore://{project}/users")).exits(0);
    }
    let before = storage.bucket().objects["users.jsonl.zst"].clone();
    storage
        .run("export firestore://p/usres gs://b/users.jsonl.zst --overwrite")
        .exits(1)
        .says("is kept");
    assert_eq!(storage.bucket().objects["users.jsonl.zst"], before);
    storage.run(&format!("export {USERS} gs://b/all/ --overwrite")).exits(2).says("not empty");
}
