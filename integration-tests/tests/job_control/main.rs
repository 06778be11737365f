//! Ids, cancelling, deferring and rate limits as clients see them, on a single node and through a cluster's follower.
//!
//! A test shows that a job is held back or gone by having a later one arrive first.

mod cancelling;
#[expect(dead_code, reason = "the other suite uses more of them")]
#[path = "../across/clients/mod.rs"]
mod clients;
mod deferring;
mod example;
mod harness;
#[expect(dead_code, reason = "the other suite uses more of it")]
#[path = "../api/http.rs"]
mod http;
mod ids;
mod rates;

use weir_tests::Broker;
use weir_tests::cluster::Cluster;

/// Any failure makes a dead letter, so a job that comes again has not failed.
const CONFIG: &str = "
queue_manager: { max_delivery_count: 1 }
queues: [{ name: readings, topics: [sensors/#] }, { name: bound }]
bindings: [{ source: amq.topic, destination: bound, routing_key: private }]";

/// Runs each check on a broker of its own, and all of them on one follower. Each has its own queues.
macro_rules! on_a_node_and_on_a_follower {
    ($($module:ident::$check:ident),* $(,)?) => {
        $(
            #[tokio::test(flavor = "multi_thread")]
            async fn $check() {
                $module::$check(&Broker::with_config(CONFIG)).await;
            }
        )*

        #[tokio::test(flavor = "multi_thread")]
        async fn a_follower_answers_as_a_single_node_does() {
            let cluster = Cluster::planned(3, CONFIG).started();
            let follower = &cluster[cluster.others(cluster.settle())[0]];
            $(Box::pin($module::$check(follower)).await;)*
        }
    };
}

on_a_node_and_on_a_follower!(
    ids::each_puback_of_a_batch_has_its_own_id,
    ids::a_pubrec_has_the_id,
    ids::a_puback_is_bare_for_a_client_that_cannot_take_the_id,
    ids::an_http_publish_has_the_id_in_a_header_and_on_request_in_a_body,
    cancelling::a_cancel_works_or_is_too_late_on_every_protocol,
    cancelling::a_puback_counts_what_was_cancelled,
    cancelling::a_late_cancel_without_a_confirm_closes_nothing,
    cancelling::the_api_cancels_and_makes_due,
    deferring::settling_a_deferred_job_only_frees_its_slot,
    deferring::settling_a_deferred_delivery_leaves_the_next_one_alone,
);
