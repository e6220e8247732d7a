-- tensors.db in format 1, as a server wrote it. Every later release must read it.
PRAGMA application_id = 1414362227;
PRAGMA user_version = 1;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE tensors (name TEXT PRIMARY KEY, dtype TEXT, shape TEXT, version INTEGER,  device TEXT, ttl_seconds REAL, used_at REAL, hashes BLOB, checksum INTEGER);
INSERT INTO tensors VALUES('heat','float32','2,3',2,'cpu',0.0,1798586772.0140964984,X'22f9f05544bb8065da5bf39245eec019',-3929013953983265039);
CREATE TABLE chunks (name TEXT, position INTEGER, data BLOB, PRIMARY KEY (name, position));
INSERT INTO chunks VALUES('heat',0,X'0000803f0000004000004040000080400000a0400000c040');
CREATE TABLE digest (checksums INTEGER NOT NULL);
INSERT INTO digest VALUES(-3929013953983265039);
COMMIT;
