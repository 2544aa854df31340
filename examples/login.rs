//! A login endpoint that counts only wrong passwords, for each address and for each account.
//!
//! ```text
//! cargo run --example login --features axum,config
//! curl -i http://127.0.0.1:8080/login -d '{"account": "ann", "password": "guess"}'
//! ```

use std::net::SocketAddr;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use ratecell::http::{Answer, Fields, RateLimitLayer};
use ratecell::policy::{Client, Policy, PolicyConfig};
use ratecell::{Clock, Error};

/// Stops one address from trying many accounts.
const ADDRESSES: &str = r#"
ban = { denials = 20, within = "1min", duration = "1h" }
tiers.address = { quota = "20/h", count_only = 401 }
"#;

/// Stops many addresses from trying one account. It has no ban, by which anybody could lock the
/// owner out for longer than their guessing lasts.
const ACCOUNTS: &str = r#"
tiers.account = { quota = "5/15min", count_only = 401 }
"#;

fn app(clock: Clock) -> Result<Router, Error> {
    let policy =
        |text| Policy::builder(PolicyConfig::from_toml(text)?).clock(clock.clone()).build();
    let by_address = RateLimitLayer::new(policy(ADDRESSES)?);
    Ok(Router::new().route("/login", post(login)).layer(by_address).with_state(policy(ACCOUNTS)?))
}

/// The account is in the body, which a layer does not read, so the handler charges it.
async fn login(State(accounts): State<Policy>, body: Bytes) -> Response {
    let form: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let (Some(account), Some(password)) = (form["account"].as_str(), form["password"].as_str())
    else {
        return (StatusCode::BAD_REQUEST, "send an account and a password\n").into_response();
    };
    // As the accounts are looked up, or each spelling would get a budget.
    let account = account.trim().to_lowercase();

    let (verdict, bill) = accounts.charge(Client::name(&account).into());
    if !verdict.is_allowed() {
        return Answer::of_verdict(&verdict, Fields::none()).into_response();
    }
    let is_right = verify(&account, password).await;
    let status = if is_right { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    bill.answered(status.as_u16());
    status.into_response()
}

/// A stand-in for a slow password hash.
async fn verify(account: &str, password: &str) -> bool {
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    (account, password) == ("ann", "correct horse")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let app = app(Clock::default())?.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, app).await?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::{body::Body, http::Request};
    use tokio::task::JoinSet;
    use tower::ServiceExt;

    use super::*;

    async fn attempt(app: Router, host: u8, account: String, password: &str) -> u16 {
        let form = serde_json::json!({ "account": account, "password": password }).to_string();
        let request = Request::post("/login").extension(SocketAddr::from(([192, 0, 2, host], 1)));
        app.oneshot(request.body(Body::from(form)).unwrap()).await.unwrap().status().as_u16()
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_gets_five_guesses_at_one_account_and_the_owner_logs_in_freely() {
        let app = app(Clock::tokio()).unwrap();
        let owner = || attempt(app.clone(), 1, "ann".into(), "correct horse");
        for _ in 0..50 {
            assert_eq!(owner().await, 200);
        }
        let guess =
            |host| attempt(app.clone(), host, ["ann", " ANN"][usize::from(host % 2)].into(), "x");
        let statuses = JoinSet::from_iter((2..200).map(guess)).join_all().await;
        assert_eq!(statuses.iter().filter(|&&status| status == 401).count(), 5);
        assert_eq!(owner().await, 429);
        tokio::time::sleep(Duration::from_secs(180)).await;
        assert_eq!(owner().await, 200);
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_tries_many_accounts_is_banned() {
        let app = app(Clock::tokio()).unwrap();
        let guess = |number| attempt(app.clone(), 9, format!("user {number}"), "x");
        let statuses = JoinSet::from_iter((0..100).map(guess)).join_all().await;
        assert_eq!(statuses.iter().filter(|&&status| status == 401).count(), 20);
        tokio::time::sleep(Duration::from_secs(1_800)).await;
        let login = |host| attempt(app.clone(), host, "ann".into(), "correct horse");
        assert_eq!([login(9).await, login(10).await], [429, 200]);
    }
}
