//! An HTTP server on loopback that stands in for an OTLP receiver or a webhook, and answers as it is told to.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::Value;

use super::spans::{self, Span};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Unpacked, if it was gzipped.
    pub body: Vec<u8>,
}

impl Request {
    pub fn json(&self) -> Value {
        if self.headers["content-type"] == "application/json" {
            return serde_json::from_slice(&self.body).unwrap();
        }
        serde_json::to_value(ExportTraceServiceRequest::decode(&self.body[..]).unwrap()).unwrap()
    }

    pub fn spans(&self) -> Vec<Span> {
        spans::from_request(&self.json())
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// The request counts as received if the status is 200.
    Reply { status: u16, headers: Vec<(&'static str, String)>, body: Vec<u8> },
    /// Closes the connection without a word. With `stored`, the request counts as received all the same.
    HangUp { stored: bool },
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self::Reply { status, headers: Vec::new(), body: Vec::new() }
    }
}

type Behaviour = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;

struct Shared {
    behaviour: Behaviour,
    received: Vec<Request>,
    attempts: usize,
}

#[derive(Clone)]
pub struct Receiver {
    pub address: SocketAddr,
    shared: Arc<Mutex<Shared>>,
}

impl Receiver {
    /// Accepts everything, until it is told otherwise.
    pub fn start() -> Self {
        Self::start_with(|stream| stream)
    }

    /// `wrap` can put TLS on each connection.
    pub fn start_with<S: Read + Write + Send + 'static>(
        wrap: impl Fn(std::net::TcpStream) -> S + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Shared { behaviour: Arc::new(|_| Answer::status(200)), received: Vec::new(), attempts: 0 };
        let receiver = Self { address: listener.local_addr().unwrap(), shared: Arc::new(Mutex::new(shared)) };
        let server = receiver.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, stream) = (server.clone(), wrap(stream));
                thread::spawn(move || server.serve(stream));
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The behaviour may sleep: each connection has a thread.
    pub fn behave(&self, behaviour: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        self.shared.lock().unwrap().behaviour = Arc::new(behaviour);
    }

    pub fn received(&self) -> Vec<Request> {
        self.shared.lock().unwrap().received.clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received().iter().flat_map(Request::spans).collect()
    }

    /// How many requests came, whatever the answer.
    pub fn attempts(&self) -> usize {
        self.shared.lock().unwrap().attempts
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some(request) = read_request(&mut stream)? {
            let behaviour = {
                let mut shared = self.shared.lock().unwrap();
                shared.attempts += 1;
                shared.behaviour.clone()
            };
            let answer = behaviour(&request);
            if matches!(answer, Answer::Reply { status: 200, .. } | Answer::HangUp { stored: true }) {
                self.shared.lock().unwrap().received.push(request);
            }
            let Answer::Reply { status, headers, body } = answer else { break };
            let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let head = format!("HTTP/1.1 {status} \r\nContent-Length: {}\r\n{headers}\r\n", body.len());
            stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
            stream.get_mut().flush()?;
        }
        Ok(())
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Option<Request>> {
    let head: Vec<String> =
        stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(None) };
    let pairs = head[1..].iter().filter_map(|line| line.split_once(':'));
    let headers: BTreeMap<String, String> =
        pairs.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let Some(length) = headers.get("content-length").and_then(|length| length.parse().ok()) else { return Ok(None) };
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    if headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        flate2::read::GzDecoder::new(&std::mem::take(&mut body)[..]).read_to_end(&mut body)?;
    }
    Ok(Some(Request { path: path.to_owned(), headers, body }))
}
