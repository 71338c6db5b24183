//! One suite that every store must pass.

mod accounts;
mod bans;
mod billing;
mod calendar;
mod counting;
mod lists;
mod overrides;
mod pauses;
mod settling;
mod slots;
mod usage;

use std::sync::Arc;

use testkit::{Cluster, PgBouncer, Postgres, Redis};
use weirgate::PostgresStore;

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

        mod in_a_shared_file {
            $($(#[test] fn $case() { crate::file::beside_another_process(super::$file::$case) })*)*
        }

        mod in_redis {
            $($(#[test] fn $case() {
                let redis = super::Redis::start();
                super::$file::$case(&super::Bed::redis(&redis.url()))
            })*)*
        }

        mod in_postgres {
            $($(#[test] fn $case() {
                let postgres = super::Postgres::shared();
                super::$file::$case(&super::Bed::postgres(super::PostgresStore::builder(), &postgres.url()))
            })*)*
        }
        #[test]
        fn through_pgbouncer() {
            let postgres = Postgres::shared();
            let pooler = PgBouncer::start(&postgres);
            $($(
                println!(stringify!($case));
                $file::$case(&Bed::postgres(PostgresStore::builder(), &pooler.url()));
            )*)*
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
        each_decision_has_its_quotas_status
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
        a_check_is_made_and_reported_also_if_its_result_is_dropped
        racing_threads_get_exactly_the_limit;
    lists:
        a_refusal_charges_no_other_quota
        a_refusal_charges_no_other_key
        the_longer_wait_is_reported
        names_and_key_parts_keep_counters_apart
        costs_on_one_counter_add_up
        opposite_orders_do_not_deadlock
        a_rolled_back_charge_opens_no_window
        a_list_can_span_stores
        a_long_list_is_all_or_nothing
        a_shadow_judges_what_the_others_admit
        each_charge_has_its_own_outcome
        a_limiter_takes_any_number_of_plans
        a_long_list_that_is_refused_late_is_rolled_back_and_read_to_its_end
        plans_share_the_use
        peek_spends_nothing_and_reset_forgets;
    settling:
        a_lower_cost_comes_back
        a_higher_cost_is_charged_past_the_limit
        a_refund_belongs_to_its_own_charge
        a_refund_finds_an_entry_that_was_joined
        a_refund_does_not_cross_a_reset
        a_debt_saturates
        spending_goes_past_the_limit_and_a_cost_of_0_is_then_refused
        a_refund_without_a_permit_takes_the_newest_units_and_stops_at_none
        only_estimates_are_settled
        a_dropped_permit_keeps_its_recorded_use_or_else_its_cost
                a_permit_is_settled_once_and_later_use_is_added
        a_receipt_travels_as_bytes
        paced_checks_wait_in_order;
    calendar:
        a_month_ends_with_its_last_second
        a_month_is_that_of_its_zone
        a_day_is_as_long_as_the_clocks_make_it
        an_hour_that_comes_twice_is_two_windows
        a_start_past_a_months_end_is_its_last_day
        each_unit_starts_where_it_is_told_to
        a_refund_belongs_to_its_own_month
        a_month_joins_a_list_and_keeps_its_use_across_plans;
    slots:
        a_slot_is_held_until_the_last_clone_is_dropped
        a_request_takes_one_slot_whatever_its_cost
        a_full_slot_charges_nothing_else_and_a_refusal_takes_no_slot
        a_check_that_cannot_hold_its_slot_is_refused
        each_lease_ends_at_its_own_time
        a_late_or_repeated_release_frees_no_other_slot
        a_receipt_renews_its_lease
        a_permit_keeps_its_slot_past_the_lease
        racing_threads_never_hold_more_than_the_limit
        a_shadow_reports_a_full_slot;
    bans:
        a_ban_grows_and_is_forgotten
        lifting_a_ban_keeps_the_use_of_a_month
        running_out_of_a_month_earns_no_ban
        the_wait_is_true_where_the_quota_outlasts_the_ban
        a_ban_applies_to_the_limiter_that_refused_and_costs_nothing
        many_refusals_at_once_are_one_offence
        nobody_is_banned_for_a_peek_a_full_slot_or_an_impossible_cost
        only_kept_charges_earn_a_ban_for_failures
        a_dropped_permit_and_a_plain_check_are_kept
                a_settled_cost_earns_a_ban_only_when_nothing_is_left
        lifting_a_ban_forgets_its_offences_and_the_use
        a_manual_ban_holds_for_its_time
        a_shadows_ban_is_reported_and_refuses_nothing;
    billing:
        money_is_exact_up_to_a_million_dollars
        money_and_units_each_count_their_own
        a_total_and_a_ban_without_an_end_outlive_a_year
        a_soft_quota_refuses_only_at_its_cap
        a_credit_raises_the_longest_quota_once_until_its_window_ends
        a_credit_does_not_renew_under_a_plan_of_another_period
        credits_on_a_total_of_nothing_are_a_prepaid_balance;
    usage:
        a_new_window_keeps_the_use_that_falls_in_it
        use_under_an_override_or_a_plan_counts_in_the_month
        a_charge_is_in_the_day_of_its_admission
        small_prices_add_up_by_model
        unnamed_clients_past_the_cap_are_summed_and_old_days_go
        the_record_equals_the_settled_charges_whatever_else_happens;
    accounts:
        a_key_is_in_one_account_at_a_time
        racing_accounts_do_not_both_get_a_key
        a_key_brings_its_use_and_a_billing_day_keeps_it;
    pauses:
        a_pause_refuses_for_its_time_and_costs_nothing
        the_wait_covers_both_the_pause_and_the_quota
        a_pause_can_be_ended;
    overrides:
        an_override_beats_a_plan_and_ends_by_itself
        a_downgrade_keeps_the_use
        an_override_keeps_every_kind_of_quota
        overrides_come_in_pages_that_can_be_stored_again;
}
