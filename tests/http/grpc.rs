//! A tonic client and server, with a codec of one byte in place of generated code.

use std::convert::Infallible;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut};
use http::uri::PathAndQuery;
use ratecell::http::{RateLimitBuilder, RateLimitLayer};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tower::{Layer, Service};

use crate::support::{self, layer, listen, policy};

struct Byte;

impl Codec for Byte {
    type Encode = u8;
    type Decode = u8;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Byte {
    type Item = u8;
    type Error = Status;

    fn encode(&mut self, item: u8, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_u8(item);
        Ok(())
    }
}

impl Decoder for Byte {
    type Item = u8;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<u8>, Status> {
        Ok(Some(buffer.get_u8()))
    }
}

#[derive(Clone)]
struct Echo;

impl tonic::server::NamedService for Echo {
    const NAME: &'static str = "test.Echo";
}

impl Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = tonic::codegen::BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let echo =
            tower::service_fn(async |request: Request<u8>| Ok(Response::new(*request.get_ref())));
        Box::pin(async move { Ok(tonic::server::Grpc::new(Byte).unary(echo, request).await) })
    }
}

async fn serve(layer: RateLimitBuilder) -> support::Server {
    let (listener, server) = listen().await;
    let router = Server::builder().layer(layer.build().unwrap()).add_service(Echo);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
    server
}

async fn call(server: support::Server) -> Result<Response<u8>, Status> {
    let channel = Channel::from_shared(format!("http://{}", server.0)).unwrap();
    let mut client = tonic::client::Grpc::new(channel.connect().await.unwrap());
    client.ready().await.unwrap();
    client.unary(Request::new(7), PathAndQuery::from_static("/test.Echo/Say"), Byte).await
}

fn summary(status: &Status) -> (Code, &str) {
    (status.code(), status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap())
}

#[tokio::test]
async fn a_call_over_the_limit_is_resource_exhausted_with_pushback() {
    let server = serve(layer("1/min")).await;
    let response = call(server).await.unwrap();
    assert_eq!(*response.get_ref(), 7);
    assert_eq!(response.metadata().get("x-ratelimit-remaining").unwrap(), "0");

    let status = call(server).await.unwrap_err();
    assert_eq!(summary(&status), (Code::ResourceExhausted, "60000"));
    assert_eq!(status.metadata().get("ratelimit").unwrap(), r#""default";r=0;t=60"#);
    assert!(status.message().starts_with("Too many requests"));
}

#[tokio::test]
async fn one_service_can_be_limited_and_pushback_fits_32_bits() {
    let (listener, server) = listen().await;
    let router = Server::builder().add_service(layer("1/365day").build().unwrap().layer(Echo));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
    call(server).await.unwrap();
    assert_eq!(summary(&call(server).await.unwrap_err()), (Code::ResourceExhausted, "2147483647"));
}

#[tokio::test]
async fn a_call_that_can_never_pass_is_told_not_to_retry() {
    let costly = "tiers.a.quota = '1/min'\nrules = [{ path = '/test.Echo/*', cost = 2 }]";
    let denied = "tiers.a.quota = '1/min'\ndeny = '127.0.0.0/8'";
    for (toml, code) in [(costly, Code::ResourceExhausted), (denied, Code::PermissionDenied)] {
        let server = serve(RateLimitLayer::builder(policy(toml))).await;
        assert_eq!(summary(&call(server).await.unwrap_err()), (code, "-1"));
    }
}
