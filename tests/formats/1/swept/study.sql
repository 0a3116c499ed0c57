BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'fd9558a318784ce6-trials');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'reidsearch','{"number": 0, "params": {"loss.ratio.weight": 0.5, "seed": 0}, "config": {"data.path": "/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 0.5, "loss.ratio.epsilon": 0.5}, "split": "test", "state": "complete", "progress": {"steps": 12, "images": 96, "seconds": 0.5192863260003833, "curves": {"loss.total": [[5, 4.578699111938477], [10, 4.37373161315918], [12, 3.8148725032806396]], "loss.normsoftmax": [[5, 4.178428649902344], [10, 3.982325315475464], [12, 3.436824321746826]], "loss.ratio": [[5, 0.8005407452583313], [10, 0.7828126549720764], [12, 0.7560967206954956]], "top1_error": [[5, 97.5], [10, 95.0], [12, 87.5]]}, "checks": [[12, {"mAP": 17.48488718260895, "mINP": 13.342829436221884, "rank1": 4.166666666666666, "rank5": 41.66666666666667, "rank10": 62.5}]], "final": {"scores": {"mAP": 17.48488718260895, "mINP": 13.342829436221884, "rank1": 4.166666666666666, "rank5": 41.66666666666667, "rank10": 62.5}, "cmc": [4.166666666666666, 12.5, 29.166666666666668, 33.33333333333333, 41.66666666666667, 41.66666666666667, 45.83333333333333, 50.0, 54.166666666666664, 62.5, 70.83333333333334, 70.83333333333334, 79.16666666666666, 79.16666666666666, 83.33333333333334, 83.33333333333334, 91.66666666666666, 95.83333333333334, 100.0, 100.0], "queries": 24, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": {"mAP": 22.84052085106231, "mINP": 15.641683342332824, "rank1": 16.666666666666664, "rank5": 54.166666666666664, "rank10": 70.83333333333334}, "latency": null, "device": "CPU, 1 thread(s)"}, "cause": null, "started": 1799087718.2123082, "finished": 1799087729.9802592}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'reidsearch','{"number": 1, "params": {"loss.ratio.weight": 1, "seed": 0}, "config": {"data.path": "/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5}, "split": "test", "state": "complete", "progress": {"steps": 12, "images": 96, "seconds": 0.32370433799997045, "curves": {"loss.total": [[5, 4.976694583892822], [10, 4.764166831970215], [12, 4.1472649574279785]], "loss.normsoftmax": [[5, 4.176222801208496], [10, 3.986130952835083], [12, 3.3983826637268066]], "loss.ratio": [[5, 0.8004716634750366], [10, 0.7780357599258423], [12, 0.7488821744918823]], "top1_error": [[5, 97.5], [10, 95.0], [12, 87.5]]}, "checks": [[12, {"mAP": 17.48488718260895, "mINP": 13.342829436221884, "rank1": 4.166666666666666, "rank5": 41.66666666666667, "rank10": 62.5}]], "final": {"scores": {"mAP": 17.48488718260895, "mINP": 13.342829436221884, "rank1": 4.166666666666666, "rank5": 41.66666666666667, "rank10": 62.5}, "cmc": [4.166666666666666, 12.5, 29.166666666666668, 33.33333333333333, 41.66666666666667, 41.66666666666667, 45.83333333333333, 50.0, 54.166666666666664, 62.5, 70.83333333333334, 70.83333333333334, 79.16666666666666, 79.16666666666666, 83.33333333333334, 83.33333333333334, 91.66666666666666, 95.83333333333334, 100.0, 100.0], "queries": 24, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": null, "latency": null, "device": "CPU, 1 thread(s)"}, "cause": null, "started": 1799087730.011, "finished": 1799087730.36797}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,1.74848871826089506957e+01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,1.74848871826089506957e+01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-04 18:35:18.164607','2027-01-04 18:35:29.989696');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-04 18:35:30.004005','2027-01-04 18:35:30.377071');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
