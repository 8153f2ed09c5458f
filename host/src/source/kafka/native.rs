//! Safe wrappers for the calls that librdkafka offers and the rdkafka crate does not.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr, slice,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use rdkafka::{
    ClientConfig, ClientContext, Message, TopicPartitionList, bindings as c,
    client::{Client, DefaultClientContext},
    message::BorrowedMessage,
    types::{RDKafkaRespErr, RDKafkaType},
};
use smallvec::SmallVec;

use super::consumer::REQUEST_TIMEOUT;
use crate::model::{Cursor, Headers, Partition, Position, Record};

const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

const FETCH_MAX_BYTES: &CStr = c"fetch.max.bytes";

/// A topic as the brokers describe it.
pub struct Topic {
    /// None if the broker gives topics no ids.
    pub id: Option<String>,
    /// The id of each partition's leader, if it has one.
    pub leaders: BTreeMap<i32, Option<i32>>,
}

impl Topic {
    /// The message for a topic that the brokers do not describe.
    pub fn missing(name: &str) -> String {
        format!(
            "Kafka has no topic `{name}`, or does not let this user see it. Create it, or correct the name"
        )
    }
}

/// Copies a message into a record, with its leader epoch as the `source_tag`. `topic` holds the last
/// record's topic, which saves allocating the name for each.
pub fn record(message: &BorrowedMessage, topic: &mut Arc<str>) -> Record {
    if **topic != *message.topic() {
        *topic = message.topic().into();
    }
    let millis = message.timestamp().to_millis().unwrap_or_default();
    Record {
        position: Position {
            topic: topic.clone(),
            partition: message.partition(),
            cursor: Cursor::from_raw(message.offset()),
        },
        timestamp: millis.clamp(Timestamp::MIN.as_millisecond(), Timestamp::MAX.as_millisecond())
            * 1_000,
        key: message.key().map(Vec::from),
        value: message.payload().map(Vec::from),
        headers: headers(message),
        // SAFETY: the message is alive.
        source_tag: Some(unsafe { c::rd_kafka_message_leader_epoch(message.ptr()) })
            .filter(|epoch| *epoch >= 0),
        log_hash: None,
    }
}

/// Copies the message's headers. The crate's own reader panics on a name that is not UTF-8.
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

/// The low and the high watermark as of the last fetch. Each is negative until the first fetch.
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

/// Sets each offset in the list to the next one that the client will deliver. The crate's own call
/// would first wait for the group's thread to list the assignment.
pub fn fill_positions(client: &Client<impl ClientContext>, list: &mut TopicPartitionList) {
    // SAFETY: both pointers outlive the call, which only sets the list's offsets.
    unsafe { c::rd_kafka_position(client.native_ptr(), list.ptr()) };
}

/// Sets the epoch of each entry. A seek then first asks the leader whether its log still reaches the
/// offset in that epoch.
pub fn set_leader_epoch(list: &mut TopicPartitionList, epoch: i32) {
    // SAFETY: the list is borrowed, and holds `cnt` elements.
    unsafe {
        for index in 0..(*list.ptr()).cnt as usize {
            c::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), epoch);
        }
    }
}

/// How many records have been fetched and not yet polled.
pub fn queue_length(client: &Client<impl ClientContext>) -> usize {
    // SAFETY: a client with a `group.id` has this queue, and the handle is given back at once.
    unsafe {
        let queue = c::rd_kafka_queue_get_consumer(client.native_ptr());
        assert!(!queue.is_null(), "the client has no group");
        let length = c::rd_kafka_queue_length(queue);
        c::rd_kafka_queue_destroy(queue);
        length
    }
}

pub fn fetch_max_bytes(client: &Client<impl ClientContext>) -> usize {
    let mut text = [0_u8; 32];
    let mut size = text.len();
    // SAFETY: the client owns its configuration, and at most `size` bytes are written.
    unsafe {
        let config = c::rd_kafka_conf(client.native_ptr());
        c::rd_kafka_conf_get(config, FETCH_MAX_BYTES.as_ptr(), text.as_mut_ptr().cast(), &mut size);
    }
    let text = CStr::from_bytes_until_nul(&text).ok().and_then(|text| text.to_str().ok());
    text.and_then(|text| text.parse().ok()).expect("the property is a number")
}

/// Changes `fetch.max.bytes` from the next fetch on. Making a new client would cost a rebalance.
pub fn set_fetch_max_bytes(client: &Client<impl ClientContext>, bytes: usize) {
    let value = CString::new(bytes.to_string()).expect("a number has no NUL");
    // SAFETY: librdkafka means a client's configuration to be read only. This property is one aligned
    // integer, which the brokers' threads copy into each request and derive nothing from, so setting
    // it frees nothing, and a thread sees the old value or the new.
    unsafe {
        let config = c::rd_kafka_conf(client.native_ptr()).cast_mut();
        c::rd_kafka_conf_set(config, FETCH_MAX_BYTES.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
    }
}

/// Asks the brokers about a topic. Returns None if there is no such topic.
pub fn describe(client: &Client<impl ClientContext>, topic: &str) -> Result<Option<Topic>> {
    let name = CString::new(topic)?;
    // SAFETY: the request copies the names, and each object made here is destroyed once, after its
    // last use. A reply that comes after the queue is gone is dropped by librdkafka.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let topics = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        c::rd_kafka_DescribeTopics(client.native_ptr(), topics, ptr::null(), queue);
        c::rd_kafka_TopicCollection_destroy(topics);
        let event = c::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let found = described(event, topic);
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_queue_destroy(queue);
        found
    }
}

/// # Safety
/// `event` is null, or a live reply to DescribeTopics.
unsafe fn described(event: *mut c::rd_kafka_event_t, topic: &str) -> Result<Option<Topic>> {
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
        ensure!(count == 1, "Kafka did not describe `{topic}`");
        let error = c::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() {
            match c::rd_kafka_error_code(error) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => return Ok(None),
                _ => bail!(Topic::missing(topic)),
            }
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) = (
            c::rd_kafka_Uuid_most_significant_bits(id),
            c::rd_kafka_Uuid_least_significant_bits(id),
        );
        let partitions = c::rd_kafka_TopicDescription_partitions(*topics, &mut count);
        let leader = |index| {
            let partition = *partitions.add(index);
            let node = c::rd_kafka_TopicPartitionInfo_leader(partition);
            let leader = (!node.is_null()).then(|| c::rd_kafka_Node_id(node));
            (c::rd_kafka_TopicPartitionInfo_partition(partition), leader)
        };
        Ok(Some(Topic {
            id: (high != 0 || low != 0).then(|| format!("{high:016x}{low:016x}")),
            leaders: (0..count).map(leader).collect(),
        }))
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
        // OpenSSL's decision stands.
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
