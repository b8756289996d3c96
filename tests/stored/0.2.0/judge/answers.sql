BEGIN TRANSACTION;
CREATE TABLE answers (
    model TEXT NOT NULL, key TEXT NOT NULL, run INTEGER NOT NULL, stored REAL NOT NULL,
    raw TEXT NOT NULL, checksum INTEGER NOT NULL
);
INSERT INTO "answers" VALUES('47cda368e0fe00e4c42390a065fea805','c9c6734d3cca7da5f280618550c87003',1,1.7987235437856061459e+09,'{"content": "[[9]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',678774752);
INSERT INTO "answers" VALUES('47cda368e0fe00e4c42390a065fea805','bde40b8de79c69d431f5d75d54c9cddf',1,1.79872354378678154943e+09,'{"content": "[[9]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',4137978948);
INSERT INTO "answers" VALUES('47cda368e0fe00e4c42390a065fea805','83ba59604985f01ce78de011ac94467f',1,1798723543.78758,'{"content": "[[2]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',36924687);
INSERT INTO "answers" VALUES('47cda368e0fe00e4c42390a065fea805','280e32084df73dcc3383450439eae287',1,1.79872354378864645957e+09,'{"content": "[[2]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',3822259761);
INSERT INTO "answers" VALUES('47cda368e0fe00e4c42390a065fea805','cf6fbbb6c5a345813d7a6a66eb955feb',1,1.79872354378950238232e+09,'{"content": "[[9]]", "refusal": null, "finish_reason": "stop", "logprobs": null}',480694265);
CREATE TABLE dependencies (
    run INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL
);
CREATE TABLE receipts (
    run INTEGER NOT NULL, key TEXT NOT NULL, receipt TEXT NOT NULL, PRIMARY KEY (run, key)
) WITHOUT ROWID;
INSERT INTO "receipts" VALUES(1,'280e32084df73dcc3383450439eae287','[0.0189, 100, 10, null, "judge-0513", "fp_a"]');
INSERT INTO "receipts" VALUES(1,'83ba59604985f01ce78de011ac94467f','[0.0186, 100, 10, null, "judge-0513", "fp_a"]');
INSERT INTO "receipts" VALUES(1,'bde40b8de79c69d431f5d75d54c9cddf','[0.0389, 100, 10, null, "judge-0513", "fp_a"]');
INSERT INTO "receipts" VALUES(1,'c9c6734d3cca7da5f280618550c87003','[0.0173, 100, 10, null, "judge-0513", "fp_a"]');
INSERT INTO "receipts" VALUES(1,'cf6fbbb6c5a345813d7a6a66eb955feb','[0.0192, 100, 10, null, "judge-0513", "fp_a"]');
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, model TEXT NOT NULL, purpose TEXT NOT NULL,
    started REAL NOT NULL, finished INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "runs" VALUES(1,'47cda368e0fe00e4c42390a065fea805','',1.7987235437856061459e+09,1);
CREATE INDEX answers_by_key ON answers (model, key);
CREATE INDEX dependencies_by_run ON dependencies (run);
CREATE TRIGGER delete_receipt AFTER DELETE ON answers BEGIN
    DELETE FROM receipts WHERE run = old.run AND key = old.key;
END;
COMMIT;
PRAGMA user_version = 1;
