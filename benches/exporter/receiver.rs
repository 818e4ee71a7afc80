//! An OTLP `http/protobuf` receiver on loopback that counts spans.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

const PATIENCE: Duration = Duration::from_secs(300);
/// Field numbers in the OTLP messages.
const RESOURCE_SPANS: u32 = 1;
const SCOPE_SPANS: u32 = 2;
const SPANS: u32 = 2;
const ATTRIBUTES: u32 = 9;

#[derive(Default)]
pub struct Received {
    pub spans: u64,
    /// When each tool's span came, by its call's id.
    pub tools: HashMap<Vec<u8>, Instant>,
}

pub struct Receiver {
    pub url: String,
    received: Arc<(Mutex<Received>, Condvar)>,
}

impl Receiver {
    pub fn start(times_tools: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = receiver.received.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let received = received.clone();
                thread::spawn(move || serve(stream, &received, times_tools));
            }
        });
        receiver
    }

    pub fn wait_for(&self, spans: u64) {
        let (received, arrival) = &*self.received;
        let got = arrival
            .wait_timeout_while(received.lock().unwrap(), PATIENCE, |received| received.spans < spans)
            .unwrap()
            .0
            .spans;
        assert_eq!(got, spans, "the receiver got another number of spans than the input has");
    }

    pub fn take(&self) -> Received {
        std::mem::take(&mut self.received.0.lock().unwrap())
    }
}

fn serve(stream: TcpStream, (received, arrival): &(Mutex<Received>, Condvar), times_tools: bool) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut body) = (BufReader::new(&stream), Vec::new());
    loop {
        let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let length =
            head.filter_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok()).last();
        let Some(length) = length else { return Ok(()) };
        body.resize(length, 0);
        reader.read_exact(&mut body)?;
        let (now, mut received) = (Instant::now(), received.lock().unwrap());
        for span in fields(&body, RESOURCE_SPANS)
            .flat_map(|resource| fields(resource, SCOPE_SPANS))
            .flat_map(|scope| fields(scope, SPANS))
        {
            received.spans += 1;
            if times_tools {
                received.tools.extend(call_id(span).map(|id| (id.to_vec(), now)));
            }
        }
        drop(received);
        arrival.notify_all();
        (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-protobuf\r\nContent-Length: 0\r\n\r\n")?;
    }
}

fn call_id(span: &[u8]) -> Option<&[u8]> {
    let attribute =
        fields(span, ATTRIBUTES).find(|attribute| fields(attribute, 1).next() == Some(b"gen_ai.tool.call.id"))?;
    fields(fields(attribute, 2).next()?, 1).next()
}

/// The values of a message's field, undecoded, so that the receiver takes little from the two cores.
fn fields(mut message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            match decode_key(&mut message).unwrap() {
                (number, WireType::LengthDelimited) if number == wanted => {
                    let length = decode_varint(&mut message).unwrap() as usize;
                    return message.split_off(..length);
                }
                (number, kind) => skip_field(kind, number, &mut message, DecodeContext::default()).unwrap(),
            }
        }
        None
    })
}
