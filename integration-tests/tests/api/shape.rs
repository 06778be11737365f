//! What all routes have in common.

use serde_json::json;
use weir_tests::Broker;

use crate::http::{Api, JSON};

#[test]
fn every_failure_has_the_one_shape() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for path in ["", "/", "/nothing", "/queues/a/b/c"] {
        api.get(path).fails(404, "no-such-route");
    }
    let reply = api.send("PUT", "/connections", &[], "");
    reply.fails(405, "method-not-allowed");
    assert!(reply.head.contains("allow: GET"), "{}", reply.head);
    for query in ["limit=0", "limit=1001", "limit=many", "cursor=abc", "vhost=a&vhost=b"] {
        api.get(&format!("/exchanges?{query}")).fails(400, "bad-request");
    }
    api.get("/exchanges?vhost=elsewhere").fails(404, "no-such-vhost");
    api.delete("/connections/first").fails(400, "bad-request");
    api.delete("/queues/%FF").fails(400, "bad-request");

    let path = "/queues/orders/messages";
    api.send("POST", path, &[], "{}").fails(415, "not-json");
    api.send("POST", path, &[JSON], "{").fails(400, "bad-request");
    assert!(api.post(path, json!({ "bdoy": "" })).fails(400, "bad-request").contains("bdoy"));
    assert!(api.post(path, json!({ "é".repeat(50_000): "" })).fails(400, "bad-request").len() <= 2048);
}

#[test]
fn the_document_describes_routes_that_exist_and_their_failures() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let document = api.get("/openapi.json").ok();
    assert_eq!(document["servers"][0]["url"], "/api/v1");
    assert!(document["paths"]["/queues/{queue}/purge"]["post"].is_object());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let failure = &operation["responses"]["4XX"]["content"]["application/json"]["schema"];
            assert_eq!(failure["$ref"], "#/components/schemas/Failure");
            let reply = api.send(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[], "");
            let text = String::from_utf8_lossy(&reply.body);
            assert!(reply.status < 500 && reply.status != 405 && !text.contains("no-such-route"), "{method} {path}");
        }
    }
    for reference in document.to_string().split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
}

#[test]
fn the_manual_has_every_route_with_its_parameters() {
    let manual = include_str!("../../../docs/api.md");
    let broker = Broker::start();
    let document = Api::of(&broker).get("/openapi.json").ok();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let route = format!("| `{} {path}` |", method.to_uppercase());
            let row = manual.lines().find_map(|line| line.strip_prefix(&route)).expect(&route);
            let documented = row.split('|').next().unwrap().split('`').skip(1).step_by(2);
            let queries = operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query");
            let names = queries.map(|it| it["name"].as_str().unwrap());
            let own = names.filter(|name| !["vhost", "limit", "cursor"].contains(name));
            assert_eq!(Vec::from_iter(documented), Vec::from_iter(own), "{route}");
        }
    }
}
