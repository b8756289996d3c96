BEGIN TRANSACTION;
CREATE TABLE answers (
    model TEXT NOT NULL, key TEXT NOT NULL, run INTEGER NOT NULL, stored REAL NOT NULL,
    raw TEXT NOT NULL, checksum INTEGER NOT NULL
);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','6aa73c13c9f37f0b707fe2860b8f9faa',1,1.79820944833641648292e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',3506425865);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','eda5bdade2e505e5b208974dd018f929',1,1.79820944837358188623e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',1155198589);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','ade549ebb0dd61ff17f5a1f92355ad79',1,1.79820944837503480908e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',3002195894);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','1a11e645f3da60b4c74c3c7fb6de383e',1,1.79820944837585592265e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',1393224929);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','734d78a97860d36d13e9a0f1f7be98da',1,1.79820944837650656704e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',1530154420);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','9c9d21db7f1571c76834cd334f9dec4b',1,1.79820944837704896931e+09,'{"content": "[[B]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',3419870883);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','9e94bd689cf7ce455422e3c805668235',1,1.79820944837763524058e+09,'{"content": "[[B]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',4061607639);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','5aaddba0a36a2f47e2578a32ae02bc27',1,1.79820944837824797622e+09,'{"content": "[[B]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',2393637970);
INSERT INTO "answers" VALUES('913b043341abef8983aeae96e20925db','19a2c94c7a10fe103b88f69c8e106e62',1,1.79820944843554782872e+09,'{"content": "[[A]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',1185493435);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','a45a6d68cdfeb2e9470d71815487d407',2,1.7982094603493239879e+09,'1.0',1062556984);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','d6e2497137b9e43989ce935753e7d2a8',2,1.79820946035517978669e+09,'0.0',1109852874);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','436f41f6d1efdfb344d1adb57a9611d9',2,1.79820946036762332911e+09,'0.0',4043154244);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','bd67485a14b316c215064e19b88c16e4',2,1.79820946037906622891e+09,'0.0',922375254);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','bc3681acae6cff0036e96daccf9f73f4',2,1.79820946038003253936e+09,'1.0',450598102);
INSERT INTO "answers" VALUES('f765db3db3b7982acecfc0f6e0f623a0','0b98f1438d9ae5e78090d826c85e66b9',2,1.79820946038744211201e+09,'1.0',2823162397);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, model TEXT NOT NULL, purpose TEXT NOT NULL,
    started REAL NOT NULL, finished INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "runs" VALUES(1,'913b043341abef8983aeae96e20925db','',1.79820944833641648292e+09,1);
INSERT INTO "runs" VALUES(2,'f765db3db3b7982acecfc0f6e0f623a0','',1.7982094603493239879e+09,1);
CREATE INDEX answers_by_key ON answers (model, key);
COMMIT;
PRAGMA user_version = 1;
