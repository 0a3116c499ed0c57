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
INSERT INTO "studies" VALUES(1,'cd334a90a2ff4b5d-trials');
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
INSERT INTO "trial_intermediate_values" VALUES(1,1,1,3.30911773411773424413e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,1,2,3.29007011507011526418e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,1,3,3.42490657490657426356e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,1,4,3.9233793983793979975e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(5,2,1,3.3313399563399563874e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,2,2,3.38272745772745722083e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(7,2,3,3.36919469419469450608e+01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(8,2,4,3.78327598327598408896e+01,'FINITE');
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
INSERT INTO "trial_user_attributes" VALUES(1,1,'reidsearch','{"number": 0, "params": {"train.lr": 0.001, "loss.ohem.keep": 1.0}, "config": {"data.path": "/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.001, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 1.0, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5}, "split": "validation", "state": "complete", "progress": {"steps": 12, "images": 96, "seconds": 0.9337725780001165, "curves": {"loss.total": [[3, 4.765710353851318], [5, 4.529562950134277], [6, 4.598029136657715], [9, 4.395009517669678], [10, 4.180968761444092], [12, 4.339387893676758]], "loss.normsoftmax": [[3, 3.941927909851074], [5, 3.753537178039551], [6, 3.747426748275757], [9, 3.605327844619751], [10, 3.406156539916992], [12, 3.571826934814453]], "loss.ratio": [[3, 0.8237822651863098], [5, 0.776025652885437], [6, 0.8506026268005371], [9, 0.7896816730499268], [10, 0.7748123407363892], [12, 0.7675609588623047]], "top1_error": [[3, 95.83333587646484], [5, 93.75], [6, 87.5], [9, 95.83333587646484], [10, 100.0], [12, 81.25]]}, "checks": [[3, {"mAP": 33.09117734117734, "mINP": 25.777111777111777, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 86.66666666666667}], [6, {"mAP": 32.90070115070115, "mINP": 27.17393717393718, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 86.66666666666667}], [9, {"mAP": 34.24906574906574, "mINP": 26.804528804528804, "rank1": 26.666666666666668, "rank5": 46.666666666666664, "rank10": 86.66666666666667}], [12, {"mAP": 39.23379398379398, "mINP": 34.52314352314352, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 86.66666666666667}]], "final": {"scores": {"mAP": 39.23379398379398, "mINP": 34.52314352314352, "rank1": 20.0, "rank5": 66.66666666666666, "rank10": 86.66666666666667}, "cmc": [20.0, 53.333333333333336, 60.0, 60.0, 66.66666666666666, 73.33333333333333, 73.33333333333333, 80.0, 80.0, 86.66666666666667, 86.66666666666667, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0], "queries": 15, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": {"mAP": 29.766659266659268, "mINP": 24.348059348059348, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 73.33333333333333}, "latency": null, "device": "CPU, 1 thread(s)"}, "cause": null, "started": 1799087693.2439766, "finished": 1799087707.2334285}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'reidsearch','{"number": 1, "params": {"train.lr": 0.0012520653814999472, "loss.ohem.keep": 0.8}, "config": {"data.path": "/people/manifest.csv", "data.variant": null, "data.fold": 1, "data.validation": 0.2, "data.seed": 0, "input.size": [32, 16], "input.crop": null, "input.pad": 0, "input.flip": 0.5, "input.erase": 0.0, "model.backbone": "test_resnet", "model.pretrained": false, "model.weights": null, "model.last_stride": 2, "model.patch_stride": null, "model.tokens": null, "model.drop_path": 0.0, "model.pooling": "avg", "model.head": "bn", "model.dropout": 0.0, "train.steps": 12, "train.identities": 4, "train.images": 2, "train.sampling": "identities", "train.balance_modalities": false, "train.optimizer": "adam", "train.lr": 0.0012520653814999472, "train.backbone_lr": 1.0, "train.weight_decay": 0.0, "train.schedule": "onecycle", "train.seed": 0, "test.mirror": false, "test.ap": "plain", "rerank.enabled": false, "runtime.precision": "auto", "runtime.compile": null, "runtime.threads": 1, "loss.terms": "normsoftmax+ohem+ratio", "loss.normsoftmax.weight": 1.0, "loss.normsoftmax.smoothing": 0.0, "loss.normsoftmax.scale": 14.0, "loss.ohem.keep": 0.8, "loss.ratio.weight": 1.0, "loss.ratio.epsilon": 0.5}, "split": "validation", "state": "complete", "progress": {"steps": 12, "images": 96, "seconds": 0.7609211760000107, "curves": {"loss.total": [[3, 5.295516490936279], [5, 5.285175323486328], [6, 5.2553205490112305], [9, 5.088619232177734], [10, 4.9463324546813965], [12, 5.3093671798706055]], "loss.normsoftmax": [[3, 4.471153259277344], [5, 4.495558261871338], [6, 4.408738613128662], [9, 4.29224967956543], [10, 4.147566318511963], [12, 4.52813720703125]], "loss.ratio": [[3, 0.8243632316589355], [5, 0.7896168828010559], [6, 0.846581757068634], [9, 0.7963695526123047], [10, 0.798766016960144], [12, 0.7812298536300659]], "top1_error": [[3, 95.83333587646484], [5, 100.0], [6, 87.5], [9, 95.83333587646484], [10, 100.0], [12, 87.5]]}, "checks": [[3, {"mAP": 33.313399563399564, "mINP": 26.22155622155622, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 86.66666666666667}], [6, {"mAP": 33.82727457727457, "mINP": 28.693750693750697, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 86.66666666666667}], [9, {"mAP": 33.691946941946945, "mINP": 28.544788544788545, "rank1": 20.0, "rank5": 53.333333333333336, "rank10": 86.66666666666667}], [12, {"mAP": 37.83275983275984, "mINP": 33.66551966551966, "rank1": 20.0, "rank5": 73.33333333333333, "rank10": 86.66666666666667}]], "final": {"scores": {"mAP": 37.83275983275984, "mINP": 33.66551966551966, "rank1": 20.0, "rank5": 73.33333333333333, "rank10": 86.66666666666667}, "cmc": [20.0, 46.666666666666664, 53.333333333333336, 53.333333333333336, 73.33333333333333, 73.33333333333333, 73.33333333333333, 73.33333333333333, 73.33333333333333, 86.66666666666667, 86.66666666666667, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0], "queries": 15, "skipped": 0, "protocol": "cross-camera", "ap": "plain", "variant": "standard", "without_rerank": null, "other_variants": {}}, "untrained": null, "latency": null, "device": "CPU, 1 thread(s)"}, "cause": null, "started": 1799087707.2883303, "finished": 1799087708.0991025}');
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
INSERT INTO "trial_values" VALUES(1,1,0,3.9233793983793979975e+01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,3.78327598327598408896e+01,'FINITE');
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
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-04 18:34:53.180699','2027-01-04 18:35:07.251506');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-04 18:35:07.272830','2027-01-04 18:35:08.116211');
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
