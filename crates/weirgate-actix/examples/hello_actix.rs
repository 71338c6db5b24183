//! Five requests per ten seconds for each client. With `REDIS_URL` set, all instances share them.
//!
//!     cargo run -p weirgate-actix --example hello_actix
//!     for i in 1 2 3 4 5 6 7; do curl localhost:8080; done

use std::env;
use std::error::Error;

use actix_web::{App, HttpServer, web};
use weirgate::{Limiter, RedisStore};
use weirgate_actix::RateLimit;

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();

    let mut limiter = Limiter::new("hello", "5/10s".parse()?);
    if let Ok(url) = env::var("REDIS_URL") {
        limiter = limiter.with_store(RedisStore::open(url)?);
    }
    // Made outside the closure below, so that all workers share one count.
    let limit = RateLimit::new(limiter).respond_with(|why| format!("{why}, slow down\n"));
    let app = move || {
        App::new()
            .wrap(limit.clone())
            .route("/", web::get().to(async || "hello! request allowed.\n"))
    };

    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("listening on http://127.0.0.1:{port}");
    Ok(server.run().await?)
}
