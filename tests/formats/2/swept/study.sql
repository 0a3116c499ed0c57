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
INSERT INTO "studies" VALUES(1,'4a0665c470e945fb-trials');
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
INSERT INTO "study_user_attributes" VALUES(1,1,'reidsearch','{"format": 2, "began_in_format": 2, "id": "4a0665c470e945fb", "name": "s", "space": null, "sweep": {"conditions": [{"group": "loss.ratio.weight", "label": 0.5, "data": "/example/people/manifest.csv", "options": [{"params": {"loss.ratio.weight": 0.5}, "config": {"data.path": "/example/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.calibration": 0.0, "data.individuals": "unseen", "data.seed": 0, "data.contrast": "stretch", "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.patch_dropout": 0.0, "model.frozen_blocks": 0, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "model.whitening": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.imprint": true, "train.imprint_images": 8, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.layer_decay": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 0.5, "loss.ratio.epsilon": 0.5, "input.erase": 0.0}}], "published": {}}, {"group": "loss.ratio.weight", "label": 1, "data": "/example/people/manifest.csv", "options": [{"params": {"loss.ratio.weight": 1}, "config": {"data.path": "/example/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.calibration": 0.0, "data.individuals": "unseen", "data.seed": 0, "data.contrast": "stretch", "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.patch_dropout": 0.0, "model.frozen_blocks": 0, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "model.whitening": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.imprint": true, "train.imprint_images": 8, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.layer_decay": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5, "input.erase": 0.0}}], "published": {}}], "split": "validation", "folds": false}, "auto": null, "data": [{"path": "/example/people/manifest.csv", "name": "manifest", "protocol": "cross-camera", "real_people": true, "fingerprint": "172b2771bf64def5ea9d07da"}], "files": {"the content of plugins and weights": []}, "starts": [], "trials": 2, "seeds": 1, "seconds": 2.094568233000018, "time_limit": null, "recorded": {"trials": 2}, "services": {}, "confirmation": null}');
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
INSERT INTO "trial_user_attributes" VALUES(1,1,'reidsearch','{"format": 2, "number": 0, "params": {"loss.ratio.weight": 0.5, "seed": 0}, "config": {"data.path": "/example/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.calibration": 0.0, "data.individuals": "unseen", "data.seed": 0, "data.contrast": "stretch", "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.patch_dropout": 0.0, "model.frozen_blocks": 0, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "model.whitening": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.imprint": true, "train.imprint_images": 8, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.layer_decay": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 0.5, "loss.ratio.epsilon": 0.5, "input.erase": 0.0}, "split": "validation", "length": 1.0, "state": "complete", "progress": {"steps": 12, "skipped_steps": 0, "images": 96, "seconds": 0.259410920999926, "curves": {"loss.total": [[5, 3.7944159507751465], [10, 3.5875840187072754], [12, 2.550755023956299]], "loss.normsoftmax": [[5, 3.3737189769744873], [10, 3.182166337966919], [12, 2.19468092918396]], "loss.ratio": [[5, 0.841393768787384], [10, 0.8108355402946472], [12, 0.7121484279632568]], "top1_error": [[5, 65.0], [10, 62.5], [12, 68.75]]}, "history": [[12, {"mAP": 34.33191808191809, "mINP": 29.06282606282607, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 80.0}]], "final": {"scores": {"mAP": 34.33191808191809, "mINP": 29.06282606282607, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 80.0}, "cmc": [20.0, 40.0, 40.0, 60.0, 66.66666666666666, 66.66666666666666, 66.66666666666666, 73.33333333333333, 73.33333333333333, 80.0, 93.33333333333333, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0], "queries": 15, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}, "identities": 5, "chance": {"mAP": 29.13118017513622, "rank1": 14.285714285714285}, "by_identity": {"queries": [3.0, 3.0, 3.0, 3.0, 3.0], "mAP": [22.31, 47.78, 49.17, 33.03, 19.37], "mINP": [20.45, 38.89, 40.0, 26.92, 19.05], "rank1": [0.0, 33.33, 33.33, 33.33, 0.0]}, "fine_tuned": false, "known_individuals": false}, "untrained": {"mAP": 29.766659266659268, "mINP": 24.348059348059348, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 73.33333333333333}, "latency": null, "calibration": null, "device": "CPU, 1 thread(s)"}, "cause": null, "spared_at": null, "started": 1799421131.5604537, "finished": 1799421132.6330485}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'reidsearch','{"format": 2, "number": 1, "params": {"loss.ratio.weight": 1, "seed": 0}, "config": {"data.path": "/example/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.calibration": 0.0, "data.individuals": "unseen", "data.seed": 0, "data.contrast": "stretch", "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.patch_dropout": 0.0, "model.frozen_blocks": 0, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "model.whitening": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.imprint": true, "train.imprint_images": 8, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.layer_decay": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5, "input.erase": 0.0}, "split": "validation", "length": 1.0, "state": "complete", "progress": {"steps": 12, "skipped_steps": 0, "images": 96, "seconds": 0.357627180999998, "curves": {"loss.total": [[5, 4.213230133056641], [10, 4.026762962341309], [12, 2.8955326080322266]], "loss.normsoftmax": [[5, 3.3721859455108643], [10, 3.21637225151062], [12, 2.189185619354248]], "loss.ratio": [[5, 0.8410441279411316], [10, 0.810390293598175], [12, 0.7063468098640442]], "top1_error": [[5, 65.0], [10, 62.5], [12, 68.75]]}, "history": [[12, {"mAP": 34.435092685092684, "mINP": 29.1951011951012, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 80.0}]], "final": {"scores": {"mAP": 34.435092685092684, "mINP": 29.1951011951012, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 80.0}, "cmc": [20.0, 40.0, 40.0, 60.0, 66.66666666666666, 66.66666666666666, 66.66666666666666, 73.33333333333333, 80.0, 80.0, 93.33333333333333, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0], "queries": 15, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}, "identities": 5, "chance": {"mAP": 29.13118017513622, "rank1": 14.285714285714285}, "by_identity": {"queries": [3.0, 3.0, 3.0, 3.0, 3.0], "mAP": [22.03, 47.78, 49.17, 33.03, 20.17], "mINP": [19.53, 38.89, 40.0, 26.92, 20.63], "rank1": [0.0, 33.33, 33.33, 33.33, 0.0]}, "fine_tuned": false, "known_individuals": false}, "untrained": {"mAP": 29.766659266659268, "mINP": 24.348059348059348, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 73.33333333333333}, "latency": null, "calibration": null, "device": "CPU, 1 thread(s)"}, "cause": null, "spared_at": null, "started": 1799421132.6562088, "finished": 1799421133.585612}');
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
INSERT INTO "trial_values" VALUES(1,1,0,3.43319180819180900252e+01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,3.44350926850926839515e+01,'FINITE');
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
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-08 15:12:11.556643','2027-01-08 15:12:12.646159');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-08 15:12:12.653646','2027-01-08 15:12:13.610371');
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
