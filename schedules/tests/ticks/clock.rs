//! Steps of the system clock.

use crate::rig::{Rig, at};

#[test]
fn a_clock_that_is_set_back_repeats_no_tick() {
    let mut rig = Rig::new("2027-01-01 09:30:00", "0 * * * *");
    rig.run_until("2027-01-01 11:00:30");
    rig.set_clock("2027-01-01 08:30:00");
    rig.run_until("2027-01-01 09:30:00");
    rig.crash_until("2027-01-01 09:40:00");
    rig.run_until("2027-01-01 12:00:00");
    assert_eq!(rig.times(), ["10:00:00", "11:00:00", "12:00:00"]);
}

#[test]
fn a_clock_that_is_set_forward_gives_one_job_and_its_correction_stops_nothing() {
    let mut rig = Rig::new("2027-01-01 09:30:00", "0 * * * *");
    rig.set_clock("2037-06-01 05:10:00");
    rig.set_clock("2027-01-01 09:50:00");
    assert_eq!(rig.report().next_tick, Some(at("2027-01-01 10:00:00")));
    rig.run_until("2027-01-01 11:00:00");
    assert_eq!(rig.ticks(), ["2037-06-01 05:00:00", "2027-01-01 10:00:00", "2027-01-01 11:00:00"]);
}

#[test]
fn a_step_of_over_three_hours_restarts_from_now_without_the_last_tick() {
    let mut rig = Rig::new("2027-01-01 11:30:00", "0 9,12 * * *");
    rig.run_until("2027-01-01 12:00:00");
    rig.set_clock("2027-01-01 08:59:00");
    assert_eq!(rig.report().next_tick, Some(at("2027-01-01 09:00:00")));

    let mut rig = Rig::new("2027-01-01 11:30:00", "0 12 * * *");
    rig.run_until("2027-01-01 12:00:00");
    rig.set_clock("2027-01-01 08:59:00");
    assert_eq!(rig.report().next_tick, Some(at("2027-01-02 12:00:00")));
    rig.run_until("2027-01-01 12:01:00");
    assert_eq!(rig.ticks(), ["2027-01-01 12:00:00"]);
}

#[test]
fn a_machine_that_boots_in_the_past_repeats_nothing_once_its_clock_is_set() {
    for (set_to, ticks) in [("2027-01-01 10:05:00", 1), ("2027-01-02 10:05:00", 2)] {
        let mut rig = Rig::new("2027-01-01 02:59:00", "0 3 * * *");
        rig.run_until("2027-01-01 03:01:00");
        rig.crash_until("1970-01-01 00:00:10");
        rig.set_clock(set_to);
        assert_eq!(rig.ticks(), ["2027-01-01 03:00:00", "2027-01-02 03:00:00"][..ticks]);
    }
}
