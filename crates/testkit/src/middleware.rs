//! The cases that every framework's middleware must pass, over real sockets.
//!
//! [`middleware_cases!`](crate::middleware_cases) takes the middleware's type and a function that
//! serves one. The application behind it must respond with the status that `X-Status` asks for
//! (default 200), repeat `X-True-Cost`, send each `X-Policy` as a `RateLimit-Policy`, and write
//! `remaining N` from the decision, or `skipped`. Its `X-Then` may ask it to `panic`, to `stream`
//! without end, to give the request's permit to [`take_along`], or to `settle`: to stream `done`, and
//! settle its permit at 7 as it does so. It serves `/users/{id}` and `/search` as routes, and any other path
//! too. At `/export` it takes the decision, checks a limiter of `0/1h`, and uses `?` on the refusal.

use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

pub use sfv;
use weirgate::{Limiter, ManualClock, MemoryStore, Permit, RedisStore};

static TAKEN_ALONG: Mutex<Option<Permit>> = Mutex::new(None);

/// Holds the permit past its response, as a WebSocket's task would. `None` lets it go.
pub fn take_along(permit: Option<Permit>) {
    *TAKEN_ALONG.lock().unwrap() = permit;
}

/// A limiter named `api` on a clock of its own.
pub fn limiter(quota: &str) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    let store = MemoryStore::builder().clock(clock.clone()).build();
    (Limiter::new("api", quota.parse().unwrap()).with_store(store), clock)
}

/// Lets the runtime do something else first, whichever it is.
pub async fn yield_now() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// A store whose deadline a busy machine does not reach.
pub fn patient_store(url: &str) -> RedisStore {
    RedisStore::builder().timeout(Duration::from_secs(20)).open(url).unwrap()
}

#[macro_export]
macro_rules! middleware_cases {
    ($Middleware:ident, $serve:ident) => {
        use std::time::Duration;

        use weirgate::http::{Clients, Headers, Rejection, Settlement};
        use weirgate::{Bans, Limiter, OnStoreFailure, Quota};
        use $crate::middleware::{limiter, patient_store, sfv, take_along};
        use $crate::{Redis, Request, eventually, free_port, get};

        fn plain(quota: &str) -> $Middleware {
            $Middleware::new(limiter(quota).0)
        }

        #[test]
        fn refuses_past_the_limit_until_the_wait_is_over() {
            let (limiter, clock) = limiter("2/10s");
            let request = get($serve($Middleware::new(limiter)), "/");
            let first = request.send();
            assert_eq!(first.body, "remaining 1");
            assert_eq!(first.field("ratelimit-policy"), r#""api";q=2;w=10"#);
            assert_eq!(first.field("ratelimit"), r#""api";r=1;t=10"#);
            assert_eq!(request.status(), 200);

            clock.advance(Duration::from_millis(9800));
            let refusal = request.send();
            assert_eq!((refusal.status, &*refusal.field("retry-after")), (429, "1"));
            assert_eq!(refusal.field("ratelimit"), r#""api";r=0;t=1"#);
            assert_eq!(refusal.field("content-type"), "application/problem+json");
            assert_eq!(refusal.json()["code"], "rate_limited");
            assert_eq!(refusal.json()["violated-policies"][0], "api");
            assert_eq!(request.clone().from("127.0.0.2").status(), 200);

            clock.advance(Duration::from_millis(200));
            assert_eq!(request.status(), 200);
        }

        #[test]
        fn a_handler_settles_its_permit_when_its_stream_ends() {
            let (limiter, _) = limiter("1000/1m");
            let middleware = $Middleware::new(limiter.clone())
                .key(|_| Some("a"))
                .charge(|_, charge| Ok(charge.cost(100)))
                .settle(|head| {
                    if head.status.is_success() { Settlement::Keep } else { Settlement::Refund }
                });
            let request = get($serve(middleware), "/");
            let used = || limiter.peek("a").wait().quotas()[0].used();

            assert_eq!(request.clone().header("X-Then", "settle").send().body, "done");
            assert_eq!(used(), 7);
            assert_eq!((request.status(), used()), (200, 107));
            assert_eq!((request.header("X-Status", "500").status(), used()), (500, 107));
        }

        #[test]
        fn a_kept_charge_counts_towards_a_ban() {
            let bans = Bans::new([Duration::from_secs(3600)]).for_kept_charges();
            let middleware = $Middleware::new(limiter("1/1m").0.with_bans(bans));
            let request = get($serve(middleware), "/");
            assert_eq!(request.status(), 200);
            eventually("it is banned", || request.send().json()["code"] == "banned");
        }

        #[test]
        fn a_request_waits_if_it_can_pass_within_the_delay() {
            let (limiter, clock) = limiter("1/10s");
            let middleware = $Middleware::new(limiter).max_delay(Duration::from_secs(15));
            let request = get($serve(middleware), "/");
            assert_eq!(request.status(), 200);

            let (answered, statuses) = std::sync::mpsc::channel();
            for (request, answered) in [(); 2].map(|()| (request.clone(), answered.clone())) {
                std::thread::spawn(move || answered.send(request.status()));
            }
            assert_eq!(statuses.recv().unwrap(), 429);
            clock.advance(Duration::from_secs(10));
            assert_eq!(statuses.recv().unwrap(), 200);
        }

        #[test]
        fn all_workers_share_one_count() {
            let request = get($serve(plain("50/1m")), "/");
            let admitted = std::thread::scope(|scope| {
                let threads = [(); 8].map(|()| scope.spawn(|| request.statuses::<20>()));
                threads
                    .into_iter()
                    .flat_map(|thread| thread.join().unwrap())
                    .filter(|&s| s == 200)
                    .count()
            });
            assert_eq!(admitted, 50);
        }

        #[test]
        fn believes_only_trusted_proxies() {
            let clients = Clients::new().trust("127.0.0.2".parse().unwrap());
            let port = $serve(plain("1/1m").clients(clients));
            let status =
                |peer, client| get(port, "/").from(peer).header("X-Forwarded-For", client).status();
            assert_eq!(
                [status("127.0.0.1", "192.0.2.1"), status("127.0.0.1", "192.0.2.2")],
                [200, 429]
            );
            assert_eq!(
                [status("127.0.0.2", "192.0.2.1"), status("127.0.0.2", "192.0.2.2")],
                [200, 200]
            );
            let two_lines =
                get(port, "/").from("127.0.0.2").header("X-Forwarded-For", "203.0.113.9");
            assert_eq!(two_lines.header("X-Forwarded-For", "192.0.2.1").status(), 429);
        }

        #[test]
        fn counts_by_header_or_else_by_address() {
            let request = get($serve(plain("1/1m").key_header("X-API-Key")), "/");
            let with = |key| request.clone().header("x-api-key", key);
            assert_eq!(with("127.0.0.1").statuses(), [200, 429]);
            assert_eq!([request.status(), with("").status()], [200, 429]);
            assert_eq!(with("a").header("X-Api-Key", "b").status(), 400);
            assert_eq!(with("a").header("X-Api-Key", "a").statuses(), [200, 429]);
        }

        #[test]
        fn counts_by_a_closure() {
            let middleware =
                plain("1/1m").key(|request| Some(request.header("x-user").ok()??.len()));
            let port = $serve(middleware);
            assert_eq!(
                ["ann", "bob", "carol"].map(|user| get(port, "/").header("X-User", user).status()),
                [200, 429, 200]
            );
        }

        #[test]
        fn a_closure_that_never_finds_a_key_is_warned_of_once() {
            let logs = $crate::Logs::capture();
            for (name, has_user, warnings) in [("auth-later", false, 1), ("auth-first", true, 0)] {
                let middleware = $Middleware::new(Limiter::new(name, Quota::per_hour(99)))
                    .key(|request| Some(request.header("x-user").ok()??.len()));
                let request = get($serve(middleware), "/");
                assert_eq!(request.status(), 200);
                if has_user {
                    assert_eq!(request.clone().header("X-User", "ann").status(), 200);
                }
                assert_eq!(request.statuses(), [200; 20]);
                let lines = logs.with(name);
                assert_eq!(lines.len(), warnings);
                assert!(lines.iter().all(|line| line.contains("the order of layers")));
            }
        }

        #[test]
        fn counts_each_route_by_its_pattern() {
            let (limiter, _) = limiter("1/1m");
            let port = $serve($Middleware::new(limiter.clone()).key(|_| Some("a")).per_route());
            let paths = ["/users/1", "/users/2?x", "/search", "/search", "/unknown", "/other"];
            assert_eq!(paths.map(|path| get(port, path).status()), [200, 429, 200, 429, 200, 429]);
            assert_eq!(get(port, "/%73earch").status(), 429);
            assert_eq!(limiter.peek(("a", "/users/{id}")).wait().remaining(), 0);
        }

        #[test]
        fn a_look_up_gives_the_key_the_plan_and_the_cost() {
            let middleware = plain("1/1m").per_route().look_up(|request, charge| {
                let token = request.header("x-token").map(|token| token.map(<[u8]>::to_vec));
                async move {
                    // The look-up is not ready when it is first polled.
                    $crate::middleware::yield_now().await;
                    match token?.as_deref() {
                        Some(b"down") => Err(Rejection::unavailable("no database")),
                        Some(_) => Ok(charge.key("acme").plan(Quota::per_minute(10)).cost(4)),
                        None => Ok(charge),
                    }
                }
            });
            let port = $serve(middleware);
            let with = |token| get(port, "/search").header("X-Token", token);
            assert_eq!(with("one").send().body, "remaining 6");
            assert_eq!(with("two").statuses(), [200, 429]);
            assert_eq!(get(port, "/users/1").header("X-Token", "one").status(), 200);
            assert_eq!(get(port, "/search").statuses(), [200, 429]);

            let logs = $crate::Logs::capture();
            let failed = with("down").send();
            assert_eq!((failed.status, failed.body.contains("no database")), (503, false));
            assert_eq!(logs.with("no database").len(), 1);
        }

        #[test]
        fn each_look_up_is_a_step() {
            let middleware = plain("10/1m")
                .look_up(|_, charge| async move { Ok(charge.cost(4)) })
                .look_up(|_, charge| async move { Ok(charge.plan(Quota::per_minute(50))) });
            assert_eq!(get($serve(middleware), "/").send().body, "remaining 46");
        }

        #[test]
        fn a_joined_limit_keeps_its_key_under_routes_and_look_ups() {
            let site = Limiter::new("site", Quota::per_minute(2));
            let middleware = plain("100/1m")
                .per_route()
                .and(site, |_, charge| Ok(charge.key("all")))
                .look_up(|request, charge| {
                    let user = request.header_key("x-user");
                    async move { Ok(charge.key(user?).plan(Quota::per_minute(500))) }
                });
            let port = $serve(middleware);
            let status = |(path, user)| get(port, path).header("X-User", user).status();
            let requests = [("/search", "a"), ("/users/1", "b"), ("/other", "c")];
            assert_eq!(requests.map(status), [200, 200, 429]);
        }

        #[test]
        fn a_limit_that_is_joined_after_max_delay_refuses_at_once() {
            let middleware = plain("100/1m")
                .max_delay(Duration::from_secs(3600))
                .and(Limiter::new("daily", Quota::per_minute(1)), |_, charge| Ok(charge));
            assert_eq!(get($serve(middleware), "/").statuses(), [200, 429]);
        }

        #[test]
        fn a_name_that_no_header_can_have_is_an_error() {
            let failed = get($serve(plain("9/1m").key_header("X-API-Key:")), "/").send();
            assert_eq!((failed.status, &failed.json()["code"]), (500, &"misconfigured".into()));
            $crate::assert_contains!(failed.body, "X-API-Key:");
        }

        #[test]
        fn a_handler_takes_the_decision_and_can_refuse() {
            let refusal = get($serve(plain("9/1m")), "/export").send();
            assert_eq!((refusal.status, &refusal.json()["code"]), (429, &"rate_limited".into()));
            assert_eq!(
                refusal.field("ratelimit-policy"),
                r#""exports";q=0;w=3600, "api";q=9;w=60"#
            );

            let skipped = get($serve(plain("9/1m").skip(|_| true)), "/export").send();
            assert_eq!(skipped.status, 500);
            $crate::assert_contains!(skipped.body, "not_limited", "Option<Decision>");
        }

        #[test]
        fn a_refusal_can_be_whatever_a_handler_returns() {
            let as_text = plain("1/1m").respond_with(|why| format!("{why}!"));
            let as_itself = plain("1/1m").respond_with(Err::<String, Rejection>);
            for (middleware, body) in
                [(as_text, "rate limit exceeded!"), (as_itself, "violated-policies")]
            {
                let request = get($serve(middleware), "/");
                let (_, refusal) = (request.send(), request.send());
                assert_eq!((refusal.status, &*refusal.field("retry-after")), (429, "60"));
                assert_eq!(refusal.field("ratelimit"), r#""api";r=0;t=60"#);
                $crate::assert_contains!(refusal.body, body);
            }
        }

        #[test]
        fn skipped_requests_are_not_counted() {
            let port = $serve(plain("1/1m").skip(|request| request.is_preflight()));
            let options = Request::new(port, "OPTIONS", "/").header("Origin", "https://a.example");
            let preflight = options.clone().header("Access-Control-Request-Method", "PUT").send();
            assert_eq!((&*preflight.body, preflight.header("ratelimit")), ("skipped", None));
            assert_eq!(options.statuses(), [200, 429]);
        }

        #[test]
        fn sends_the_chosen_headers() {
            let legacy = get($serve(plain("5/10s").headers(Headers::Legacy)), "/").send();
            assert_eq!(
                [legacy.field("x-ratelimit-limit"), legacy.field("x-ratelimit-remaining")],
                ["5", "4"]
            );
            assert!(legacy.field("x-ratelimit-reset").parse::<u64>().unwrap() > 1_700_000_000);
            assert_eq!(legacy.header("ratelimit"), None);

            let both = get($serve(plain("5/10s").headers(Headers::Both)), "/").send();
            assert!(both.header("ratelimit").and(both.header("x-ratelimit-limit")).is_some());

            let request = get($serve(plain("1/10s").headers(Headers::None)), "/");
            assert!(request.send().headers.iter().all(|(name, _)| !name.contains("ratelimit")));
            assert_eq!(request.send().field("retry-after"), "10");
        }

        #[test]
        fn draft_12_renames_the_parameters_and_leaves_redirects_alone() {
            let request = get($serve(plain("2/10s").headers("Draft-12".parse().unwrap())), "/");
            let first = request.send();
            assert_eq!(first.field("ratelimit-policy"), r#""api";q=2;w=10"#);
            assert_eq!(first.field("ratelimit"), r#""api";a=1;w=10"#);

            let redirect = request.clone().header("X-Status", "302").send();
            assert!(redirect.headers.iter().all(|(name, _)| !name.contains("ratelimit")));

            let refusal = request.send();
            assert_eq!(refusal.field("ratelimit"), r#""api";a=0;w=10"#);
            assert_eq!(refusal.field("retry-after"), "10");
        }

        #[test]
        fn no_policy_name_appears_twice() {
            let shouted = Limiter::new("API", "1/1h".parse().unwrap());
            let port = $serve(plain("9/1m").and(shouted, |_, charge| Ok(charge.key("all"))));
            let theirs = get(port, "/").header("X-Policy", r#""a,\"api-3";q=1, other;q=2"#);
            let response = theirs.header("X-Policy", r#"Api;q=3, "api-2";q=4"#).send();
            assert_eq!(response.field("ratelimit"), r#""api-3";r=8;t=60, "API-4";r=0;t=3600"#);
            assert!(response.field("ratelimit-policy").ends_with(r#""API-4";q=1;w=3600"#));

            let refusal = get(port, "/").send();
            assert_eq!(refusal.field("ratelimit"), r#""api";r=8;t=60, "API-2";r=0;t=3600"#);
            assert_eq!(refusal.json()["violated-policies"][0], "API-2");
        }

        #[test]
        fn headers_are_structured_lists_whatever_the_name() {
            let limiter = Limiter::new("a\"b\\é\r\n", "5/1500ms".parse().unwrap());
            let response =
                get($serve($Middleware::new(limiter.with_quota("9/1h".parse().unwrap()))), "/")
                    .send();
            for name in ["ratelimit", "ratelimit-policy"] {
                assert_eq!(
                    sfv::Parser::new(&response.field(name)).parse::<sfv::List>().unwrap().len(),
                    2
                );
            }
            assert!(response.field("ratelimit-policy").ends_with(r#"-1h";q=9;w=3600"#));
        }

        #[test]
        fn charges_several_limits_all_or_nothing() {
            let site = Limiter::new("site", "10/1m".parse().unwrap());
            let shadow = Limiter::new("trial", "0/1m".parse().unwrap()).with_shadow(true);
            macro_rules! by_cost {
                () => {
                    |request, charge| {
                        let cost = request.header("x-cost")?;
                        let cost = cost.ok_or_else(|| Rejection::bad_request("no cost"))?;
                        Ok(charge.key("all").cost(cost.len() as u64))
                    }
                };
            }
            let own = plain("4/1m").charge(by_cost!());
            let port = $serve(own.and(site.clone(), by_cost!()).and(shadow, by_cost!()));
            let admitted = get(port, "/").header("X-Cost", "ccc").send();
            assert_eq!(admitted.field("ratelimit-policy"), r#""api";q=4;w=60, "site";q=10;w=60"#);
            assert_eq!(get(port, "/").header("X-Cost", "cc").status(), 429);
            let never = get(port, "/").header("X-Cost", "ccccc").send();
            assert_eq!((never.status, never.header("retry-after")), (429, None));
            assert_eq!(get(port, "/").send().json()["detail"], "no cost");
            assert_eq!(site.peek("all").wait().remaining(), 7);
        }

        #[test]
        fn settles_from_the_response() {
            let redis = Redis::start();
            let in_redis = limiter("100/1h").0.with_store(patient_store(&redis.url()));
            for limiter in [limiter("100/1h").0, in_redis] {
                let middleware = $Middleware::new(limiter.clone()).key(|_| Some("all"));
                let port =
                    $serve(middleware.charge(|_, charge| Ok(charge.cost(50))).settle(|response| {
                        match response.headers.get("x-true-cost") {
                            Some(cost) => Settlement::Cost(cost.to_str().unwrap().parse().unwrap()),
                            None if response.status.is_server_error() => Settlement::Refund,
                            None => Settlement::Keep,
                        }
                    }));
                for (name, value, left) in
                    [("X-True-Cost", "10", 90), ("X-Status", "500", 90), ("X-Status", "200", 40)]
                {
                    assert_ne!(get(port, "/").header(name, value).status(), 429);
                    eventually("it is settled", || limiter.peek("all").wait().remaining() == left);
                }
                assert_eq!(get(port, "/").status(), 429);
            }
        }

        #[test]
        fn a_slot_is_held_until_the_response_ends_however_it_does() {
            let redis = Redis::start();
            let in_redis = limiter("1 at once").0.with_store(patient_store(&redis.url()));
            for limiter in [limiter("1 at once").0, in_redis] {
                let request =
                    get($serve($Middleware::new(limiter.clone()).key(|_| Some("a"))), "/");
                let then = |what| request.clone().header("X-Then", what);
                let await_free =
                    || eventually("it is free", || limiter.peek("a").wait().is_allowed());
                assert_eq!(request.statuses(), [200; 20]);

                let mut stream = then("stream").open();
                let policy = $crate::Response::read_head(&mut stream).field("ratelimit-policy");
                assert_eq!(policy, r#""api";q=1;qu="concurrent-requests""#);
                let refusal = request.send();
                assert_eq!((refusal.status, &*refusal.field("retry-after")), (429, "1"));
                drop(stream);
                await_free();

                let mut panicked = then("panic").header("Connection", "close").open();
                _ = std::io::Read::read_to_end(&mut panicked, &mut Vec::new());
                await_free();

                assert_eq!([then("take along").status(), request.status()], [200, 429]);
                take_along(None);
                await_free();
            }
        }

        #[test]
        fn a_number_of_slots_lasts_until_the_body_ends_and_auto_until_it_begins() {
            let shared = |capacity: weirgate::Capacity| {
                let limiter =
                    Limiter::for_capacity("site", capacity.with_max_delay(Duration::ZERO));
                let request = get($serve($Middleware::new(limiter.clone())), "/");
                let mut stream = request.clone().header("X-Then", "stream").open();
                assert_eq!($crate::Response::read_head(&mut stream).header("ratelimit"), None);
                (limiter, request, stream)
            };
            let (limiter, request, stream) = shared("1 at once".parse().unwrap());
            for (from, status) in [("127.0.0.1", 429), ("127.0.0.2", 503)] {
                let refusal = request.clone().from(from).send();
                assert_eq!((refusal.status, &*refusal.field("retry-after")), (status, "1"));
                assert_eq!(refusal.json()["code"], "overloaded");
            }
            drop(stream);
            eventually("it is free", || limiter.capacity_status(0).unwrap().in_flight == 0);

            let (limiter, _, _stream) = shared(weirgate::Capacity::AUTO);
            assert_eq!(limiter.capacity_status(0).unwrap().in_flight, 0);
        }

        #[test]
        fn a_settled_response_holds_its_slot_too() {
            let limiter = limiter("1 at once").0.with_quota("9/1h".parse().unwrap());
            let request =
                get($serve($Middleware::new(limiter).settle(|_| Settlement::Refund)), "/");
            let mut stream = request.clone().header("X-Then", "stream").open();
            assert_eq!(
                [$crate::Response::read_head(&mut stream).status, request.status()],
                [200, 429]
            );
        }

        #[test]
        fn a_month_and_an_override_show_in_the_headers() {
            let (limiter, clock) = limiter("1/month");
            clock.set(Duration::from_secs(31 * 86_400 - 2));
            let request = get($serve($Middleware::new(limiter.clone()).key(|_| Some("a"))), "/");
            assert_eq!(request.send().field("ratelimit-policy"), r#""api";q=1"#);
            assert_eq!(request.send().field("retry-after"), "2");

            limiter.set_override("a", ["5/month".parse().unwrap()], None).wait().unwrap();
            assert_eq!(request.send().field("ratelimit"), r#""api";r=3;t=2"#);
        }

        #[test]
        fn counted_responses_earn_a_ban() {
            let bans = Bans::new([Duration::from_hours(1)]).for_kept_charges();
            let middleware = $Middleware::new(limiter("2/1m").0.with_bans(bans));
            let request = get(
                $serve(middleware.settle(|response| match response.status.as_u16() {
                    401 => Settlement::Keep,
                    _ => Settlement::Refund,
                })),
                "/",
            );
            assert_eq!(request.statuses(), [200; 5]);
            assert_eq!(request.clone().header("X-Status", "401").statuses(), [401; 2]);
            let refusal = request.send();
            assert_eq!((refusal.status, &*refusal.field("retry-after")), (429, "3600"));
            assert_eq!(refusal.json()["code"], "banned");
        }

        #[test]
        fn a_refusal_waits_for_a_slow_upload() {
            let uploads = $crate::Uploads { pause_ms: 50, ..$crate::Uploads::of(10, 2) };
            let answers = uploads.to($serve(plain("0/1m")));
            assert!(answers.iter().all(|answer| answer.starts_with("429")), "{answers:?}");
        }

        #[test]
        fn a_failed_store_limits_locally_allows_or_gives_503() {
            let store = patient_store(&format!("redis://127.0.0.1:{}", free_port()));
            let limiter = limiter("1/1m").0.with_store(store);
            let local = get($serve($Middleware::new(limiter.clone())), "/");
            assert_eq!(local.statuses(), [200, 429]);

            let allowing = limiter.clone().on_store_failure(OnStoreFailure::Allow);
            let allowed = get($serve($Middleware::new(allowing)), "/").send();
            assert_eq!((allowed.status, allowed.header("ratelimit")), (200, None));

            let denied =
                get($serve($Middleware::new(limiter.on_store_failure(OnStoreFailure::Deny))), "/")
                    .send();
            assert_eq!(
                (denied.status, &denied.json()["code"]),
                (503, &"limiter_unavailable".into())
            );
        }
    };
}

/// Checks that an example behaves as `hello` does.
pub fn is_hello(example: &str) {
    let (_server, port) = crate::Process::on_free_port(&mut crate::example(example));
    let answers = [(); 7].map(|()| crate::get(port, "/").send()).map(|r| (r.status, r.body));
    assert_eq!(answers[..5], vec![(200, "hello! request allowed.\n".into()); 5]);
    assert_eq!(answers[5..], vec![(429, "rate limit exceeded, slow down\n".into()); 2]);
}
