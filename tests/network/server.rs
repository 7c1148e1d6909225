//! A loopback HTTP server that keeps each request, and whose handler writes the reply's very bytes.

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use writ_testkit::{Writ, needs};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|it| it.0 == name).map_or("", |it| &it.1)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let first = line(from)?;
        let mut words = first.split(' ').map(str::to_owned);
        let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
        let mut request = Self { method, target, ..Self::default() };
        while let Some((name, value)) = line(from)?.split_once(':') {
            request.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        from.take(request.header("content-length").parse().unwrap_or(0)).read_to_end(&mut request.body)?;
        while request.header("transfer-encoding") == "chunked" {
            let size = u64::from_str_radix(&line(from)?, 16).map_err(io::Error::other)?;
            from.take(size).read_to_end(&mut request.body)?;
            line(from)?;
            if size == 0 {
                break;
            }
        }
        Ok(request)
    }
}

fn line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    Ok(line.trim_end().to_owned())
}

pub type Out<'a> = &'a mut dyn Write;
pub trait Handler: Fn(&Request, Out) -> io::Result<()> + Send + Sync + 'static {}
impl<F: Fn(&Request, Out) -> io::Result<()> + Send + Sync + 'static> Handler for F {}

/// Each of `headers` ends with its line break.
pub fn reply(out: Out, status: u16, headers: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
    let length = body.as_ref().len();
    write!(out, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n")?;
    out.write_all(body.as_ref())
}

pub fn hello(_: &Request, out: Out) -> io::Result<()> {
    reply(out, 200, "", "hello from outside")
}

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

pub struct Server {
    pub address: SocketAddr,
    /// `host:port`, as a job names it.
    pub at: String,
    pub url: String,
    seen: Arc<Seen>,
}

impl Server {
    pub fn start(handler: impl Handler) -> Self {
        Self::on("127.0.0.1:0", handler)
    }

    pub fn on(address: &str, handler: impl Handler) -> Self {
        Self::listen(address, move |mut stream, seen| serve(&mut stream, seen, &handler))
    }

    /// Serves `localhost`.
    pub fn tls(authority: &Authority, handler: impl Handler) -> Self {
        let config = authority.config.clone();
        let mut server = Self::listen("127.0.0.1:0", move |stream, seen| {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, stream);
            serve(&mut stream, seen, &handler)?;
            stream.conn.send_close_notify();
            stream.flush()
        });
        server.at = format!("localhost:{}", server.address.port());
        server.url = format!("https://{}", server.at);
        server
    }

    /// A proxy that tunnels to `behind`, whatever it is asked for, and answers plain requests itself.
    pub fn proxy(behind: SocketAddr) -> Self {
        Self::listen("127.0.0.1:0", move |mut client, seen| {
            let request = Request::read(&mut BufReader::new(&client))?;
            seen.requests.lock().unwrap().push(request.clone());
            if request.method != "CONNECT" {
                return reply(&mut client, 200, "", "hello from the proxy");
            }
            let server = TcpStream::connect(behind)?;
            client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
            let copy = |mut from: &TcpStream, mut to: &TcpStream| {
                io::copy(&mut from, &mut to).and_then(|_| to.shutdown(std::net::Shutdown::Write))
            };
            std::thread::scope(|scope| {
                scope.spawn(|| copy(&client, &server));
                copy(&server, &client)
            })
        })
    }

    fn listen(
        address: &str,
        each: impl Fn(TcpStream, &Seen) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let (address, seen, each) = (listener.local_addr().unwrap(), Arc::<Seen>::default(), Arc::new(each));
        let server =
            Self { address, at: address.to_string(), url: format!("http://{address}"), seen: seen.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !seen.stopped.load(SeqCst)) {
                seen.connections.fetch_add(1, SeqCst);
                stream.set_nodelay(true).unwrap();
                let (seen, each) = (seen.clone(), each.clone());
                std::thread::spawn(move || each(stream, &seen));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.requests.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.seen.connections.load(SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.seen.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(stream: &mut (impl Read + Write), seen: &Seen, handler: &impl Handler) -> io::Result<()> {
    let request = Request::read(&mut BufReader::new(&mut *stream))?;
    seen.requests.lock().unwrap().push(request.clone());
    handler(&request, stream)
}

/// A loopback port that is this test's, and at which nothing listens yet.
pub struct ClosedPort {
    pub at: String,
    socket: std::os::fd::OwnedFd,
}

impl ClosedPort {
    pub fn new() -> Self {
        use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        Self { at: SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap().to_string(), socket }
    }

    /// Answers one request, and returns it.
    pub fn open(self) -> std::thread::JoinHandle<Request> {
        rustix::net::listen(&self.socket, 8).unwrap();
        std::thread::spawn(|| {
            let (mut stream, _) = TcpListener::from(self.socket).accept().unwrap();
            let request = Request::read(&mut BufReader::new(&stream)).unwrap();
            hello(&request, &mut stream).unwrap();
            request
        })
    }
}

/// A test CA, and a certificate from it for `localhost`.
pub struct Authority {
    /// In the workspace, as `NAME.pem`.
    pub file: PathBuf,
    config: Arc<rustls::ServerConfig>,
}

impl Authority {
    pub fn new(writ: &Writ, name: &str) -> Self {
        needs::program("openssl");
        let keys = writ.new_workspace(name);
        let new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        writ.sh(
            &keys,
            &format!("{new} -subj /CN={name} -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"),
        );
        let leaf =
            "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        writ.sh(&keys, &format!("{new} {leaf} -CA ca.pem -CAkey ca.key -keyout leaf.key -out leaf.pem"));
        let certificate = CertificateDer::from_pem_file(keys.path("leaf.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(keys.path("leaf.key")).unwrap();
        #[allow(deprecated, reason = "the one provider that is built")]
        let builder = rustls::ServerConfig::builder().with_no_client_auth();
        let file = format!("{name}.pem");
        Self {
            file: writ.workspace.write(&file, keys.read("ca.pem")).path(file),
            config: Arc::new(builder.with_single_cert(vec![certificate], key).unwrap()),
        }
    }

    pub fn path(&self) -> &str {
        self.file.to_str().unwrap()
    }
}
