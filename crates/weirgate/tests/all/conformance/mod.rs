//! One suite that every store must pass.

mod counting;
mod lists;
mod settling;

use std::sync::Arc;

use testkit::{Cluster, Redis};

use crate::bed::Bed;
use crate::own_store::Table;

macro_rules! suite {
    ($($file:ident: $($case:ident)*;)*) => {
        mod in_memory {
            $($(#[test] fn $case() { super::$file::$case(&super::Bed::memory()) })*)*
        }

        mod in_a_store_from_outside {
            $($(#[test] fn $case() { super::$file::$case(&super::outside()) })*)*
        }

        mod in_redis {
            $($(#[test] fn $case() {
                let redis = super::Redis::start();
                super::$file::$case(&super::Bed::redis(&redis.url()))
            })*)*
        }

        /// One test, since a cluster takes seconds to form.
        #[test]
        fn in_cluster() {
            let cluster = Cluster::start();
            $($(
                println!(stringify!($case));
                $file::$case(&Bed::redis(&cluster.url()));
            )*)*
        }
    };
}

fn outside() -> Bed {
    Bed::new(|clock| Arc::new(Table::new(clock)))
}

suite! {
    counting:
        a_burst_gets_exactly_the_limit
        figures_come_with_each_decision
        windows_differ_at_the_boundary
        refusals_do_not_extend_the_wait
        a_bucket_keeps_partial_refill
        a_fast_bucket_refills_at_its_rate
        odd_periods_are_enforced
        costs_add_up
        impossible_costs_have_no_wait
        a_free_check_always_passes
        a_long_log_frees_units_late_but_never_early
        a_clock_that_steps_back_admits_nothing_extra
        a_changed_limit_keeps_the_use
        any_bytes_are_a_key
        a_check_is_made_and_reported_also_if_its_answer_is_dropped
        racing_threads_get_exactly_the_limit;
    lists:
        a_refusal_charges_no_other_quota
        a_refusal_charges_no_other_key
        the_longer_wait_is_told
        names_and_key_parts_keep_counters_apart
        costs_on_one_counter_add_up
        opposite_orders_do_not_deadlock
        a_taken_back_charge_opens_no_window
        a_list_can_span_stores
        a_long_list_is_all_or_nothing
        a_shadow_judges_what_the_others_admit
        each_charge_has_its_own_outcome
        a_limiter_takes_any_number_of_plans
        a_long_list_that_is_refused_late_is_taken_back_and_read_to_its_end
        plans_share_the_use
        peek_spends_nothing_and_reset_forgets;
    settling:
        a_lower_cost_comes_back
        a_higher_cost_is_charged_past_the_limit
        a_refund_belongs_to_its_own_charge
        a_refund_finds_an_entry_that_was_joined
        a_refund_does_not_cross_a_reset
        a_debt_saturates
        only_estimates_are_settled
        a_dropped_or_refused_receipt_changes_nothing
        a_receipt_travels_as_bytes
        paced_checks_wait_their_turn;
}
