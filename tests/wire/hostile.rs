//! Inputs that make an unguarded decoder ask for gigabytes. Each runs in a process of its own,
//! which can allocate 256 MB and has the default limits.

use std::process::Command;
use std::{env, thread};

use bytes::BufMut;
use redial::config::Limits;
use redial::protocol::messages::{ApiKey, MetadataRequest};
use redial::wire::records::BatchError;
use redial::wire::{self, AnyResponse, DecodeError, group};

use crate::bytes_by_hand::*;
use crate::fuzz::memory::MIB;

const CAP_BYTES: usize = 256_000_000;
const IS_CAPPED: &str = "REDIAL_TEST_IS_CAPPED";
const MISSING_ELEMENTS: &str = "an array claims more elements than there are bytes";

/// Starts the current test again under the cap, and runs `test` there.
fn capped(test: impl FnOnce()) {
    if env::var_os(IS_CAPPED).is_some() {
        let refused = Vec::<u8>::new().try_reserve(CAP_BYTES).is_err();
        assert!(refused, "the cap is not in force");
        return test();
    }
    let script = format!(r#"ulimit -d {} && exec "$@""#, CAP_BYTES / 1024);
    let output = Command::new("sh")
        .args(["-c", &script, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(IS_CAPPED, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let passed = output.status.success() && stdout.contains(" 1 passed");
    assert!(passed, "{}\n{stdout}{stderr}", output.status);
}

/// Why a response is refused. `rest` follows its correlation id.
fn refusal(api: ApiKey, version: i16, rest: &[&[u8]]) -> String {
    let frame = [&[0; 4], &rest.concat()[..]].concat();
    let outcome = AnyResponse::decode(frame.into(), api as i16, version, &Limits::default());
    outcome.map(drop).unwrap_err().to_string()
}

#[track_caller]
fn assert_says(error: impl ToString, expected: &str) {
    let error = error.to_string();
    assert!(error.contains(expected), "{error}");
}

#[track_caller]
fn assert_too_large(codec: u16, body: Vec<u8>) {
    let error = RawBatch::new(codec, body).read().unwrap_err();
    assert!(matches!(error, BatchError::TooLarge { .. }), "{error}");
}

#[test]
fn an_array_count() {
    capped(|| {
        let error = refusal(ApiKey::Metadata, 0, &[&i32::MAX.to_be_bytes()]);
        assert_says(error, MISSING_ELEMENTS);
    });
}

#[test]
fn a_compact_array_count() {
    capped(|| {
        let error = refusal(ApiKey::Metadata, 12, &[&[0; 5], &unsigned(u32::MAX.into())]);
        assert_says(error, MISSING_ELEMENTS);
    });
}

#[test]
fn an_array_count_inside_a_known_tag() {
    capped(|| {
        // The decoder reads the features that follow, even when the tag claims to be empty.
        for size in [0, 5] {
            let fields = [0, 0, 1, 0, 0, 0, 0];
            let count = unsigned(u32::MAX.into());
            let error = refusal(ApiKey::ApiVersions, 3, &[&fields, &[1, 0, size], &count]);
            assert_says(error, MISSING_ELEMENTS);
        }
    });
}

#[test]
fn an_array_count_in_a_request_or_a_group_payload() {
    capped(|| {
        let limits = Limits::default();
        let count = i32::MAX.to_be_bytes().to_vec();
        let request = wire::decode_request::<MetadataRequest>(count.clone().into(), 1, &limits);
        assert_says(request.unwrap_err(), MISSING_ELEMENTS);

        let payload = bytes::Bytes::from([vec![0, 0], count].concat());
        let assignment = group::decode_assignment(payload.clone(), &limits);
        assert_says(assignment.unwrap_err(), MISSING_ELEMENTS);
        let subscription = group::decode_subscription(payload, &limits);
        assert_says(subscription.unwrap_err(), MISSING_ELEMENTS);
    });
}

#[test]
fn a_count_with_a_byte_of_padding_for_each_element() {
    capped(|| {
        let one_topic = [0, 0, 0, 0, 0, 0, 0, 1, 0, 0];
        let partitions = (16 * MIB as i32).to_be_bytes();
        let error = refusal(
            ApiKey::Fetch,
            4,
            &[&one_topic, &partitions, &vec![0; 16 * MIB]],
        );
        assert_says(error, "would exceed limit.decoded.bytes");
    });
}

#[test]
fn tiny_elements_that_decode_into_large_structs() {
    capped(|| {
        // Each topic is all there: no name, no partitions and one empty tagged field.
        let (topic, count) = ([1, 1, 1, 9, 0], 2_000_000);
        let topics = [unsigned(count as u64 + 1), topic.repeat(count)].concat();
        let error = refusal(ApiKey::Fetch, 12, &[&[0; 11], &topics, &[0]]);
        assert_says(error, "would exceed limit.decoded.bytes");
    });
}

#[test]
fn a_string_length_or_a_tag_count() {
    capped(|| {
        let huge = unsigned(u32::MAX.into());
        let string = refusal(ApiKey::FindCoordinator, 3, &[&[0; 7], &huge]);
        assert_says(string, "it ends in the middle of a field");
        let tags = refusal(ApiKey::Heartbeat, 4, &[&[0; 7], &huge]);
        assert_says(tags, "it ends in the middle of a field");
    });
}

#[test]
fn a_frame_over_the_limit() {
    capped(|| {
        let frame = vec![0; 100 * MIB + 1].into();
        let outcome = wire::decode_response::<MetadataRequest>(frame, 0, &Limits::default());
        assert!(matches!(outcome, Err(DecodeError::FrameTooLarge { .. })));
    });
}

#[test]
fn a_record_count() {
    capped(|| {
        let mut batch = RawBatch::new(0, []);
        batch.count = i32::MAX;
        assert_says(batch.read().unwrap_err(), "fewer records than it claims");
    });
}

#[test]
fn a_header_count() {
    capped(|| {
        let batch = RawBatch::new(0, record(&[0, 0, -1, -1, i32::MAX.into()]));
        assert_says(batch.read().unwrap_err(), "fewer headers than it claims");
    });
}

#[test]
fn a_timestamp_that_overflows() {
    capped(|| {
        for (base, delta) in [(i64::MAX, 1), (i64::MIN, -1)] {
            let mut batch = RawBatch::new(0, record(&[delta, 0, -1, -1, 0]));
            batch.base_timestamp = base;
            assert_says(batch.read().unwrap_err(), "timestamp overflows");
        }
    });
}

#[test]
fn an_offset_that_overflows() {
    capped(|| {
        for (base, last, delta) in [(i64::MAX, 0, 0), (i64::MAX - 1, 5, 5), (1, 0, i64::MAX)] {
            let mut batch = RawBatch::new(0, record(&[0, delta, -1, -1, 0]));
            (batch.base_offset, batch.last_offset_delta) = (base, last);
            assert_says(batch.read().unwrap_err(), "offset");
        }
    });
}

#[test]
fn a_snappy_length() {
    capped(|| {
        // The second is under the limit, but not under the cap.
        for length in [u32::MAX.into(), 255 * MIB as u64] {
            let block = [unsigned(length), vec![0]].concat();
            for body in [xerial([&block]), block] {
                let error = RawBatch::new(SNAPPY, body).read().unwrap_err();
                assert_says(error, "a block claims more than it can hold");
            }
        }
    });
}

#[test]
fn a_snappy_bomb() {
    capped(|| assert_too_large(SNAPPY, xerial([&snappy(&vec![0; MIB]); 300])));
}

#[test]
fn a_gzip_bomb() {
    capped(|| assert_too_large(GZIP, gzip(&vec![0; MIB]).repeat(1200)));
}

#[test]
fn an_lz4_bomb() {
    capped(|| assert_too_large(LZ4, lz4(&vec![0; MIB]).repeat(1000)));
}

/// A frame of blocks that each repeat one byte 128 Ki times.
fn zstd_run(window_log: u8, blocks: usize) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
    for left in (0..blocks).rev() {
        frame.put_uint_le((128 << 10) << 3 | 0b010 | u64::from(left == 0), 3);
        frame.put_u8(0);
    }
    frame
}

#[test]
fn a_zstd_bomb() {
    capped(|| assert_too_large(ZSTD, zstd_run(23, 32 * 1024)));
}

#[test]
fn a_zstd_bomb_that_asks_for_a_large_window() {
    capped(|| {
        for window_log in [25, 26, 27, 31, 41] {
            let outcome = RawBatch::new(ZSTD, zstd_run(window_log, 32 * 1024)).read();
            let error = outcome.unwrap_err();
            let refused = matches!(
                error,
                BatchError::TooLarge { .. } | BatchError::Codec { .. }
            );
            assert!(refused, "{error}");
        }
    });
}
