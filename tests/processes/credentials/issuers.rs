//! Tokens that another service makes, with whatever RFC 7519 allows.

use super::*;

fn signed(header: Value, claims: &str) -> String {
    let signed = [&header.to_string(), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn every_spelling_that_the_rfc_allows_is_accepted() {
    let (gateway, now) = (gateway().await, now() as f64);
    for changes in [
        json!({ "iat": now - 0.25, "exp": now + 3600.5, "nbf": now - 1.5 }),
        json!({ "iat": now, "exp": 1e30 }),
        json!({ "nbf": -1 }),
        json!({ "aud": ["other", "lobby"], "iss": "https://example.com", "https://example.com/role": { "a": [1] } }),
        json!({ "aud": null, "nbf": null, "team": null, "github": null, "read_only": null }),
        json!({ "team": "default" }),
    ] {
        assert_eq!(status(&gateway, &issued_elsewhere(KEY, "HS256", changes.clone())).await, 200, "{changes}");
    }
    let claims =
        format!(r#"{{ "jti":"a", "sub":"\u0061nn", "host":"mac", "projects":[], "iat":{now},{}"exp":4.1e9 }}"#, "\r\n");
    for more in
        [json!({ "typ": "at+jwt", "kid": "1" }), json!({ "ver": 2, "own": { "a": [true] } }), json!({ "typ": null })]
    {
        assert_eq!(status(&gateway, &signed(with(more.clone(), "alg", "HS256"), &claims)).await, 200, "{more}");
    }
    let critical = json!({ "alg": "HS256", "crit": ["own"], "own": "must be understood" });
    assert_eq!(status(&gateway, &signed(critical, &claims)).await, 401);
}

#[tokio::test]
async fn a_key_that_ends_in_a_newline_is_named_in_a_warning() {
    let padded = |program| with_tokens(program).env("LOBBY_TOKEN_KEY", format!("{KEY}\n"));
    let gateway = Gateway::start_program(padded(Gateway::program([""; 0]))).await;
    eventually("the warning", async || gateway.stderr().contains("LOBBY_TOKEN_KEY has a newline")).await;
    let created = padded(lobby(["token", "create", "--login", "ann", "--host", "mac", "--project", WEB])).run().await;
    assert!(created.stderr.contains("LOBBY_TOKEN_KEY has a newline"), "{}", created.stderr);
    assert_eq!(status(&gateway, created.stdout.trim()).await, 200);
}

#[tokio::test]
async fn a_token_vouches_for_the_tailnets_login_and_githubs_and_is_revoked_by_either() {
    let (gateway, token) =
        (gateway().await, token("ann@example.com", "mac", &["--project", WEB, "--github", "ann"]).await);
    let publish = async |github| {
        let body = json!({ "login": "ann@example.com", "github": github, "channels": [] });
        gateway.request("PUT", "/hosts/mac").bearer(&token).json(&body).send().await.status
    };
    assert_eq!([publish("ann").await, publish("bob").await], [204, 403]);
    let mut ann = join(&gateway, &token, "mac").await;
    ann.present(person("ann")).await;
    ann.sees(&["ann"]).await;
    ann.present(person("bob")).await;
    assert_eq!(ann.next("error").await["code"], "forbidden");
    revoke(&gateway, &["--login", "ann"]).await;
    assert_eq!(ann.closed().await, (4003, "revoked"));
}
