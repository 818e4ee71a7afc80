//! Receivers on loopback beyond the plain one: gRPC, TLS, and a port that refuses.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::support::Scratch;
use crate::support::receiver::Receiver;
use crate::support::spans::{self, Span};

/// A port that is held, so that nothing else can listen on it.
pub struct ClosedPort(tokio::net::TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }
}

/// An authority and the PEM certificate and key of a server on loopback.
pub struct Certificates {
    authority: String,
    server: (String, String),
}

#[expect(deprecated, reason = "ring is the provider that the binary is built with")]
impl Certificates {
    /// Also writes `ca.pem`, `client.pem` and `client.key`.
    pub fn new(scratch: &Scratch) -> Self {
        _ = rustls::crypto::ring::default_provider().install_default();
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let [server, client] = ["127.0.0.1", "client"].map(|name| {
            let key = KeyPair::generate().unwrap();
            let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();
            (certificate.pem(), key.serialize_pem())
        });
        scratch.write("ca.pem", issuer.pem());
        scratch.write("client.pem", client.0);
        scratch.write("client.key", client.1);
        Self { authority: issuer.pem(), server }
    }

    pub fn https(&self, mutual: bool) -> Receiver {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(&self.authority)).unwrap();
        let clients = WebPkiClientVerifier::builder(roots.into());
        let clients = if mutual { clients } else { clients.allow_unauthenticated() }.build().unwrap();
        let key = PrivateKeyDer::from_pem_slice(self.server.1.as_bytes()).unwrap();
        let builder = rustls::ServerConfig::builder().with_client_cert_verifier(clients);
        let config = Arc::new(builder.with_single_cert(vec![certificate(&self.server.0)], key).unwrap());
        Receiver::start_with(move |stream| {
            rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream)
        })
    }

    pub fn grpc(&self, mutual: bool) -> Grpc {
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&self.server.0, &self.server.1))
            .client_ca_root(Certificate::from_pem(&self.authority))
            .client_auth_optional(!mutual);
        Grpc::serve(Server::builder().tls_config(tls).unwrap(), Vec::new())
    }
}

type GrpcAnswer = Result<ExportTraceServiceResponse, Status>;

#[derive(Clone)]
pub struct Grpc {
    pub address: SocketAddr,
    answers: Arc<Mutex<std::vec::IntoIter<GrpcAnswer>>>,
    received: Arc<Mutex<Vec<(MetadataMap, ExportTraceServiceRequest)>>>,
    pub pushes: Arc<Mutex<Vec<(MetadataMap, ExportMetricsServiceRequest)>>>,
}

impl Grpc {
    /// Gives these answers, and then accepts everything.
    pub fn start(answers: Vec<GrpcAnswer>) -> Self {
        Self::serve(Server::builder(), answers)
    }

    fn serve(mut server: Server, answers: Vec<GrpcAnswer>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let answers = Arc::new(Mutex::new(answers.into_iter()));
        let grpc =
            Self { address: listener.local_addr().unwrap(), answers, received: Arc::default(), pushes: Arc::default() };
        let service = TraceServiceServer::new(grpc.clone()).accept_compressed(tonic::codec::CompressionEncoding::Gzip);
        let router = server.add_service(service).add_service(MetricsServiceServer::new(grpc.clone()));
        std::thread::spawn(move || runtime.block_on(router.serve_with_incoming(TcpIncoming::from(listener))));
        grpc
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn spans(&self) -> Vec<Span> {
        let received = self.received.lock().unwrap();
        received.iter().flat_map(|(_, request)| spans::from_request(&serde_json::to_value(request).unwrap())).collect()
    }

    /// A header of the first request that was taken.
    pub fn header(&self, name: &str) -> Option<String> {
        Some(self.received.lock().unwrap()[0].0.get(name)?.to_str().unwrap().to_owned())
    }
}

#[tonic::async_trait]
impl TraceService for Grpc {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let response = self.answers.lock().unwrap().next().transpose()?.unwrap_or_default();
        let (metadata, _, request) = request.into_parts();
        self.received.lock().unwrap().push((metadata, request));
        Ok(Response::new(response))
    }
}

#[tonic::async_trait]
impl MetricsService for Grpc {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        self.pushes.lock().unwrap().push((metadata, request));
        Ok(Response::new(Default::default()))
    }
}
