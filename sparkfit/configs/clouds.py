"""Tries the readers of JSON and YAML on a document. Each looks for its own shape, at any depth."""

from sparkfit.configs.databricks import read_databricks
from sparkfit.configs.documents import Item
from sparkfit.configs.emr import read_emr
from sparkfit.configs.operator import read_operator
from sparkfit.configs.spec import Spec


def read_document(document: Item) -> list[Spec]:
    specs = [*read_operator(document), *read_databricks(document), *read_emr(document)]
    if not specs and any(key.startswith("spark.") for key in document.fields):
        specs.append(Spec(document.place, loads_defaults=False))  # a plain table of settings
        document.put_settings(specs[0])
    return specs
