-- Blocked events that `semel skip` has asked their host to make dead letters.
CREATE TABLE semel.skip_request (
    consumer_group  text COLLATE "C" NOT NULL,
    event_id        text COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer_group, event_id)
);
