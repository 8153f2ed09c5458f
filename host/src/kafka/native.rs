//! What librdkafka offers and the rdkafka crate does not.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr, slice,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rdkafka::{
    ClientConfig, ClientContext, Message, TopicPartitionList, bindings as c,
    client::{Client, DefaultClientContext},
    message::BorrowedMessage,
    types::{RDKafkaRespErr, RDKafkaType},
};
use smallvec::SmallVec;

use super::Partition;
use crate::model::{Headers, Position, Record};

const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// `topic` is that of the last record, which saves allocating the name for each.
pub fn record(message: &BorrowedMessage, topic: &mut Arc<str>) -> Record {
    if **topic != *message.topic() {
        *topic = message.topic().into();
    }
    let millis = message.timestamp().to_millis().unwrap_or_default();
    Record {
        position: Position {
            topic: topic.clone(),
            partition: message.partition(),
            offset: message.offset(),
        },
        timestamp: millis.clamp(Timestamp::MIN.as_millisecond(), Timestamp::MAX.as_millisecond())
            * 1_000,
        key: message.key().map(Vec::from),
        value: message.payload().map(Vec::from),
        headers: headers(message),
    }
}

/// The crate's own reader panics on a name that is not UTF-8.
fn headers(message: &BorrowedMessage) -> Headers {
    let (mut list, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    let mut found = SmallVec::<[(&[u8], Option<&[u8]>); 16]>::new();
    // SAFETY: the message owns the list, and the list its names and values. All are copied below.
    unsafe {
        if c::rd_kafka_message_headers(message.ptr(), &mut list) != OK {
            return Headers::default();
        }
        while c::rd_kafka_header_get_all(list, found.len(), &mut name, &mut value, &mut size) == OK
        {
            let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
            found.push((CStr::from_ptr(name).to_bytes(), value));
        }
    }
    let lengths = found.iter().map(|(name, value)| (name.len(), value.map_or(0, <[u8]>::len)));
    let mut headers = Headers::sized_for(lengths);
    for (name, value) in found {
        headers.push(&String::from_utf8_lossy(name), value);
    }
    headers
}

/// The low and the high one. Each is negative until the first fetch.
pub fn known_watermarks(
    client: &Client<impl ClientContext>,
    partition: &Partition,
) -> Option<(i64, i64)> {
    let topic = CString::new(&*partition.topic).ok()?;
    let (mut low, mut high) = (0, 0);
    // SAFETY: every pointer outlives the call.
    let result = unsafe {
        c::rd_kafka_get_watermark_offsets(
            client.native_ptr(),
            topic.as_ptr(),
            partition.number,
            &mut low,
            &mut high,
        )
    };
    (result == OK).then_some((low, high))
}

/// The crate's own call first waits for the group's thread to list the assignment.
pub fn fill_positions(client: &Client<impl ClientContext>, list: &mut TopicPartitionList) {
    // SAFETY: both pointers outlive the call, which only sets the list's offsets.
    unsafe { c::rd_kafka_position(client.native_ptr(), list.ptr()) };
}

pub fn topic_id(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Result<Option<String>> {
    let name = CString::new(topic)?;
    // SAFETY: the request copies the names, and each object made here is destroyed once, after its
    // last use. A reply that comes after the queue is gone is dropped by librdkafka.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let topics = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        c::rd_kafka_DescribeTopics(client.native_ptr(), topics, ptr::null(), queue);
        c::rd_kafka_TopicCollection_destroy(topics);
        let event = c::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let id = described_id(event, topic);
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_queue_destroy(queue);
        id
    }
}

/// # Safety
/// `event` is null, or a live reply to DescribeTopics.
unsafe fn described_id(event: *mut c::rd_kafka_event_t, topic: &str) -> Result<Option<String>> {
    // SAFETY: the event owns all that is read here.
    unsafe {
        ensure!(
            !event.is_null() && c::rd_kafka_event_error(event) == OK,
            "no broker answers. Check that Kafka is running"
        );
        let mut count = 0;
        let topics = c::rd_kafka_DescribeTopics_result_topics(
            c::rd_kafka_event_DescribeTopics_result(event),
            &mut count,
        );
        ensure!(
            count == 1 && c::rd_kafka_TopicDescription_error(*topics).is_null(),
            "Kafka has no topic `{topic}`, or does not let this user see it. Create it, or correct the name"
        );
        let id = c::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) = (
            c::rd_kafka_Uuid_most_significant_bits(id),
            c::rd_kafka_Uuid_least_significant_bits(id),
        );
        Ok((high != 0 || low != 0).then(|| format!("{high:016x}{low:016x}")))
    }
}

/// Connects once more, to learn the number of OpenSSL's objection to a broker's certificate.
pub fn certificate_error(config: &ClientConfig) -> Option<i32> {
    static SEEN: AtomicI32 = AtomicI32::new(0);
    unsafe extern "C" fn note(
        _: *mut c::rd_kafka_t,
        _: *const c_char,
        _: i32,
        error: *mut c_int,
        _: c_int,
        _: *const c_char,
        _: usize,
        _: *mut c_char,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: librdkafka passes the address of a number of its own.
        let error = unsafe { *error };
        SEEN.fetch_max(error, Relaxed);
        // OpenSSL's verdict stands.
        c_int::from(error == 0)
    }
    let native = config.create_native_config().ok()?;
    // SAFETY: the configuration is alive, and no client has it yet.
    unsafe { c::rd_kafka_conf_set_ssl_cert_verify_cb(native.ptr(), Some(note)) };
    let client =
        Client::new(config, native, RDKafkaType::RD_KAFKA_PRODUCER, DefaultClientContext).ok()?;
    (0..100).find_map(|_| {
        client.fetch_metadata(None, Duration::from_millis(100)).ok();
        Some(SEEN.swap(0, Relaxed)).filter(|error| *error != 0)
    })
}
