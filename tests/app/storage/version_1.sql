-- A chats file of format version 1, with every field in use. It never changes.
PRAGMA application_id = 1231972204;
PRAGMA user_version = 1;
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
CREATE TABLE chats (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    pinned INTEGER NOT NULL,
    folder TEXT,
    deleted REAL,
    settings TEXT NOT NULL
);
CREATE TABLE messages (
    number INTEGER PRIMARY KEY,
    chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
    id TEXT NOT NULL,
    parent TEXT,
    role TEXT NOT NULL,
    created REAL NOT NULL,
    chosen INTEGER NOT NULL,
    ending TEXT NOT NULL,
    details TEXT NOT NULL,
    text TEXT NOT NULL,
    reasoning TEXT NOT NULL,
    UNIQUE (chat, id)
);
CREATE INDEX unfinished_messages ON messages (chat) WHERE ending = 'writing';
CREATE TABLE attachments (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    documents TEXT NOT NULL
);
CREATE TABLE drafts (
    chat TEXT NOT NULL,
    part TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (chat, part)
);
CREATE VIRTUAL TABLE search USING fts5 (words, tokenize='unicode61 remove_diacritics 2');
CREATE TRIGGER forget_words AFTER DELETE ON messages
    BEGIN DELETE FROM search WHERE rowid = old.number; END;
CREATE TRIGGER forget_draft AFTER DELETE ON chats
    BEGIN DELETE FROM drafts WHERE chat = old.id; END;
INSERT INTO settings VALUES ('preferences', '{"theme":"dark","text_size":18,"idle_minutes":5}');
INSERT INTO settings VALUES ('layout', '{"geometry":"Zw==","sidebar":false,"panel":true,"chat":"c","closed_groups":["Today"]}');
INSERT INTO settings VALUES ('last_model', '"m.gguf"');
INSERT INTO settings VALUES ('models', '{"m.gguf":{"load":{"devices":"cuda:GPU-1","gpu_layers":3,"tensor_split":"3","split_mode":"row","cpu_experts":1,"context":2048,"key_type":"q8_0","value_type":"q4_0","batch":64,"threads":2,"isa":"avx2","pre_tokenizer":"qwen2","template":"T"},"sampling":{"top_k":5},"pinned":true}}');
INSERT INTO settings VALUES ('model_places', '["models"]');
INSERT INTO settings VALUES ('presets', '{"P":{"system_prompt":"Be brief.","thinking":false,"sampling":{"temperature":0.5,"stop":["END"]}}}');
INSERT INTO settings VALUES ('new_chat', '{"system_prompt":"Be brief.","thinking":false,"sampling":{"temperature":0.5,"stop":["END"]}}');
INSERT INTO chats VALUES ('c', 'Trip', 1.0, 2.0, 1, 'Travel', 3.0, '{"system_prompt":"Be brief.","thinking":false,"sampling":{"temperature":0.5,"stop":["END"]}}');
INSERT INTO messages VALUES (1, 'c', 'q', NULL, 'user', 1.0, 0, 'stop', '{}', '東京?', '');
INSERT INTO messages VALUES (2, 'c', 'a', 'q', 'assistant', 2.0, 1, 'failed', '{"model":"M","error":"E","notices":["N"],"tokens_per_second":4.5,"context_tokens":9,"thinking_seconds":1.5,"first_seen":"q"}', 'Japan', 'Hmm');
INSERT INTO attachments VALUES (1, '[{"name":"a.pdf","text":"Text","unseen":"1 image"}]');
INSERT INTO drafts VALUES ('c', 'text', '"Next"');
INSERT INTO drafts VALUES ('c', 'attachments', '[{"name":"b","text":"c"}]');
INSERT INTO drafts VALUES ('c', 'scroll', '{"message":"q","offset":5}');
INSERT INTO search (rowid, words) VALUES (1, ' 東  京 ?
a.pdf');
INSERT INTO search (rowid, words) VALUES (2, 'Japan');
