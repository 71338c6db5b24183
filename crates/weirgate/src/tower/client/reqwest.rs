//! Pacing reqwest, which has request and response types of its own.

use reqwest::{Body, RequestBuilder, Response, ResponseBuilderExt};

use super::config::BoxError;
use super::layer::PaceLayer;
use crate::tower::ResponseBody;

impl PaceLayer {
    /// Waits until there is room for the request, and sends it.
    ///
    /// ```no_run
    /// use weirgate::{Limiter, PaceLayer, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
    /// let pace = PaceLayer::new(Limiter::new("their-api", Quota::per_second(10)));
    /// let client = reqwest::Client::new();
    ///
    /// let response = pace.send(client.get("http://localhost:3000/items")).await?;
    /// println!("{}", response.text().await?);
    /// # Ok(()) }
    /// ```
    ///
    /// A redirect that reqwest follows is part of the same call, and is not charged.
    ///
    /// # Errors
    ///
    /// A [`PaceError`](crate::pacing::PaceError) or a [`reqwest::Error`], in a box.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, BoxError> {
        let (client, request) = request.build_split();
        let request = request?;
        let head = http::Request::builder().method(request.method()).uri(request.url().as_str());
        let (mut head, ()) = head.body(())?.into_parts();
        head.headers.clone_from(request.headers());

        let (key, acquired) = self.0.acquire(&head);
        let permit = acquired.await?;
        let response = client.execute(request).await?;
        self.0.obey_pushback(key, response.status(), response.headers());
        if permit.is_none() {
            return Ok(response);
        }

        // reqwest drops a response's extensions before it reads the body, so the body holds the slot.
        let (with_url, ()) =
            http::Response::builder().url(response.url().clone()).body(())?.into_parts();
        let mut response = http::Response::from(response);
        response.extensions_mut().extend(with_url.extensions);
        Ok(response.map(|body| Body::wrap(ResponseBody::inner(body, permit))).into())
    }
}
