//! As much of Cloud Storage's XML API as a job uses, with one bucket, `b`, and no versioning.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::request::Parts;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use tokio::net::TcpListener;

use crate::support::Scene;

/// Sees each request first. It may change the bucket, and may refuse the request with an HTTP status.
type Script = Box<dyn FnMut(&Parts, &mut Bucket) -> Option<u16> + Send>;

#[derive(Default)]
pub(crate) struct Bucket {
    /// Each with its generation.
    pub(crate) objects: BTreeMap<String, (u64, Vec<u8>)>,
    pub(crate) gzip_encoded: Vec<String>,
    /// The parts of each unfinished upload.
    pub(crate) uploads: HashMap<String, BTreeMap<u32, Bytes>>,
    pub(crate) tokens: Vec<Option<String>>,
    pub(crate) script: Option<Script>,
    generation: u64,
}

pub(crate) fn serve(scene: &Scene) -> (SocketAddr, Arc<Mutex<Bucket>>) {
    let listener = scene.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, bucket) =
        (listener.local_addr().unwrap(), Arc::new(Mutex::new(Bucket::default())));
    let shared = bucket.clone();
    let answer = move |request: Parts, body: Bytes| {
        std::future::ready(shared.lock().unwrap().answer(&request, body))
    };
    let router = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
    scene.runtime.spawn(async { axum::serve(listener, router).await });
    (address, bucket)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into()
}

fn reply(status: u16, body: impl Into<Body>) -> Response {
    Response::builder().status(status).header("etag", "\"e\"").body(body.into()).unwrap()
}

impl Bucket {
    pub(crate) fn put(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.generation += 1;
        self.objects.insert(name.into(), (self.generation, content.into()));
    }

    fn answer(&mut self, request: &Parts, body: Bytes) -> Response {
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap());
        self.tokens.push(header("authorization").map(String::from));
        let mut script = self.script.take();
        let refusal = script.as_mut().and_then(|script| script(request, self));
        self.script = script;
        if let Some(status) = refusal {
            return reply(status, format!("refused {:?}", header("authorization")));
        }
        let pairs = request
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.split_once('='));
        let query: HashMap<_, _> =
            pairs.map(|(name, value)| (name, decode(&value.replace('+', " ")))).collect();
        let name = match decode(request.uri.path()) {
            path if path == "/b" => return self.list(&query),
            path if path.starts_with("/b/") => path["/b/".len()..].to_owned(),
            _ => return reply(404, "NoSuchBucket"),
        };
        match (request.method.as_str(), query.get("uploadId")) {
            ("GET" | "HEAD", _) => {
                return self.get(
                    &name,
                    query.get("generation"),
                    header("range"),
                    header("accept-encoding"),
                );
            }
            ("PUT", None)
                if header("x-goog-if-generation-match") == Some("0")
                    && self.objects.contains_key(&name) =>
            {
                return reply(412, "");
            }
            ("PUT", None) => match header("x-goog-copy-source").map(decode) {
                Some(source) => self.put(&name, self.objects[&source["b/".len()..]].1.clone()),
                None => self.put(&name, body),
            },
            ("DELETE", None) => drop(self.objects.remove(&name)),
            ("POST", None) => {
                self.generation += 1;
                self.uploads.insert(self.generation.to_string(), BTreeMap::new());
                return reply(200, format!("<R><UploadId>{}</UploadId></R>", self.generation));
            }
            ("PUT", Some(id)) => drop(
                self.uploads
                    .get_mut(id)
                    .map(|parts| parts.insert(query["partNumber"].parse().unwrap(), body)),
            ),
            ("POST", Some(id)) => {
                let parts = self.uploads.remove(id).unwrap();
                self.put(&name, Vec::from_iter(parts.into_values()).concat());
                return reply(200, "<R><ETag>e</ETag></R>");
            }
            ("DELETE", Some(id)) => drop(self.uploads.remove(id)),
            _ => return reply(405, ""),
        }
        reply(200, "")
    }

    fn get(
        &self,
        name: &str,
        wanted: Option<&String>,
        range: Option<&str>,
        accepted: Option<&str>,
    ) -> Response {
        let is_wanted = |(generation, _): &&(u64, _)| {
            wanted.is_none_or(|wanted| *wanted == generation.to_string())
        };
        let Some((generation, content)) = self.objects.get(name).filter(is_wanted) else {
            return reply(404, "NoSuchKey");
        };
        let mut reply = Response::builder()
            .header("etag", format!("\"{generation}\""))
            .header("last-modified", "Wed, 31 Jan 2024 12:00:00 GMT")
            .header("x-goog-generation", *generation);
        if self.gzip_encoded.iter().any(|encoded| encoded == name) {
            assert_eq!(accepted, Some("gzip"), "the service would unpack it, and ignore the range");
            reply = reply.header("content-encoding", "gzip");
        }
        let mut content = &content[..];
        if let Some((first, last)) =
            range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-'))
        {
            reply = reply
                .status(206)
                .header("content-range", format!("bytes {first}-{last}/{}", content.len()));
            content = &content[first.parse().unwrap()..=last.parse().unwrap()];
        }
        reply.header("content-length", content.len()).body(content.to_vec().into()).unwrap()
    }

    /// Two objects to a page.
    fn list(&self, query: &HashMap<&str, String>) -> Response {
        let [prefix, after] = ["prefix", "continuation-token"]
            .map(|name| query.get(name).cloned().unwrap_or_default());
        let page: Vec<_> = self
            .objects
            .iter()
            .filter(|(name, _)| name.starts_with(&prefix) && **name > after)
            .take(2)
            .collect();
        let mut xml = String::from("<ListBucketResult>");
        for (name, (_, content)) in &page {
            let size = content.len();
            xml += &format!(
                "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>2024-01-31T12:00:00Z</LastModified></Contents>"
            );
        }
        if let [_, (last, _)] = page[..] {
            xml += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        reply(200, xml + "</ListBucketResult>")
    }
}
