//! The cases that the tower layer passes, under actix-web with several workers.

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use weirgate::{Decision, Permit};
use weirgate_actix::RateLimit;

async fn application(
    request: HttpRequest,
    decision: Option<Decision>,
    permit: Option<Permit>,
) -> HttpResponse {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
    let mut response = HttpResponse::build(header("x-status").unwrap_or("200").parse().unwrap());
    if let Some(cost) = header("x-true-cost") {
        response.insert_header(("x-true-cost", cost));
    }
    for policy in request.headers().get_all("x-policy") {
        response.append_header(("ratelimit-policy", policy));
    }
    match header("x-then") {
        Some("panic") => panic!("as asked"),
        // actix-web finds that a client has left only by writing to it.
        Some("stream") => {
            return response.streaming(futures_util::stream::unfold((), async |()| {
                actix_web::rt::time::sleep(Duration::from_millis(10)).await;
                Some((Ok::<_, actix_web::Error>(web::Bytes::from("more")), ()))
            }));
        }
        Some("settle") => {
            let last =
                async move { permit.unwrap().settle(7).await.map(|()| web::Bytes::from("done")) };
            return response.streaming(futures_util::stream::once(last));
        }
        Some(_) => take_along(permit),
        None => {}
    }
    response.body(decision.map_or("skipped".into(), |d| format!("remaining {}", d.remaining())))
}

async fn export(_: Decision) -> actix_web::Result<&'static str> {
    Limiter::new("exports", Quota::per_hour(0)).acquire(()).await?.refund();
    Ok("started")
}

fn serve(limit: RateLimit) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let app = move || {
        App::new()
            .wrap(limit.clone())
            .route("/users/{id}", web::to(application))
            .route("/search", web::to(application))
            .route("/export", web::to(export))
            .default_service(web::to(application))
    };
    std::thread::spawn(move || {
        let server = HttpServer::new(app).workers(3).disable_signals();
        actix_web::rt::System::new().block_on(server.listen(listener).unwrap().run())
    });
    port
}

testkit::middleware_cases!(RateLimit, serve);

#[test]
fn hello_actix_behaves_as_hello() {
    testkit::middleware::is_hello("hello_actix");
}

#[test]
fn the_refusal_of_an_upload_arrives() {
    let answers = testkit::Uploads::of(10, 5_000_000).to(serve(plain("0/1h")));
    assert_eq!(answers, ["429"; 10]);
}
