job: {command: predict, data: s3://lab/cells.zarr, model: s3://lab/model.delm, output: s3://lab/calls.tsv}
tls: {enabled: false}
networkPolicy: {enabled: false}
