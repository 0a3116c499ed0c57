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
INSERT INTO "studies" VALUES(1,'simulated-trials');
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
INSERT INTO "trial_params" VALUES(1,1,'train.lr',0.001,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0001, "high": 0.01, "log": true}}');
INSERT INTO "trial_params" VALUES(2,1,'loss.ohem.keep',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.8, 1.0]}}');
INSERT INTO "trial_params" VALUES(3,2,'train.lr',1.25206538149994720671e-03,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0001, "high": 0.01, "log": true}}');
INSERT INTO "trial_params" VALUES(4,2,'loss.ohem.keep',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.8, 1.0]}}');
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
INSERT INTO "trial_user_attributes" VALUES(1,1,'reidsearch','{"number": 0, "params": {"train.lr": 0.001, "loss.ohem.keep": 1.0}, "config": {"data.path": null, "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5}, "split": "validation", "state": "complete", "progress": {"steps": 12, "images": 0, "seconds": 1.0, "curves": {"loss.total": [[12, 1.0]]}, "checks": [[12, {"mAP": 51.0, "mINP": 51.0, "rank1": 51.0, "rank5": 51.0, "rank10": 51.0}]], "final": {"scores": {"mAP": 51.0, "mINP": 51.0, "rank1": 51.0, "rank5": 51.0, "rank10": 51.0}, "cmc": [51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0, 51.0], "queries": 1, "skipped": 0, "protocol": "all", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": null, "latency": null, "device": ""}, "cause": null, "started": 1798892136.1147287, "finished": 1798892137.1147287}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'reidsearch','{"number": 1, "params": {"train.lr": 0.0012520653814999472, "loss.ohem.keep": 0.8}, "config": {"data.path": null, "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.0012520653814999472, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 0.8, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5}, "split": "validation", "state": "complete", "progress": {"steps": 12, "images": 0, "seconds": 1.0, "curves": {"loss.total": [[12, 1.0]]}, "checks": [[12, {"mAP": 51.252065381499946, "mINP": 51.252065381499946, "rank1": 51.252065381499946, "rank5": 51.252065381499946, "rank10": 51.252065381499946}]], "final": {"scores": {"mAP": 51.252065381499946, "mINP": 51.252065381499946, "rank1": 51.252065381499946, "rank5": 51.252065381499946, "rank10": 51.252065381499946}, "cmc": [51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946, 51.252065381499946], "queries": 1, "skipped": 0, "protocol": "all", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": null, "latency": null, "device": ""}, "cause": null, "started": 1798892136.2342837, "finished": 1798892137.2342837}');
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
INSERT INTO "trial_values" VALUES(1,1,0,51.0,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,5.12520653814999462829e+01,'FINITE');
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
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-02 12:15:36.075783','2027-01-02 12:15:36.182284');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-02 12:15:36.207191','2027-01-02 12:15:36.287050');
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
