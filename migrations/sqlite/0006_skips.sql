-- Blocked events that `semel skip` has asked their host to make dead letters.
CREATE TABLE semel_skip_request (
    consumer_group  text NOT NULL,
    event_id        text NOT NULL,
    PRIMARY KEY (consumer_group, event_id)
);
