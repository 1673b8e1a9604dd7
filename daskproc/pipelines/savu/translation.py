"""From a process list to the text of a pipeline."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import NamedTuple

from daskproc.pipelines.document import VERSION, PipelineError
from daskproc.pipelines.savu.draft import Draft, commented, file_name
from daskproc.pipelines.savu.process_list import Listed, read_process_list
from daskproc.pipelines.savu.table import TABLE, Dataset, Plugin
from daskproc.plugins import remark_on_broken_plugins


class Translation(NamedTuple):
    text: str
    notes: list[str]  # where the steps differ from the plugins, as the text's comments say too


def translate(path: str | os.PathLike[str]) -> Translation:
    """The pipeline that does what a list does, or an error with all that it cannot do."""
    name = os.fspath(path)
    plugins, has_loops = read_process_list(os.path.abspath(os.path.expanduser(name)))
    translator = _Translator()
    for listed in plugins:
        translator.add(listed)
    refusals = translator.refusals
    if has_loops:
        refusals.append("its loops (iterate_plugin_groups) have no equivalent")
    if not (refusals or translator.datasets):
        refusals.append("none of its plugins is active")
    if refusals:
        raise PipelineError(
            f"{name} cannot be translated: {'; '.join(refusals)}{remark_on_broken_plugins()}"
        )
    translator.save_what_is_left()
    title = commented([f"Savu's process list {os.path.basename(name)}, as a pipeline."], "")
    lines = [*title, f"daskproc: {VERSION}", *translator.draft.lines(), ""]
    return Translation("\n".join(lines), translator.notes)


class _Translator:
    def __init__(self) -> None:
        self.table = dict(reversed(TABLE.everything()))
        self.draft = Draft()
        self.datasets: dict[str, Dataset] = {}  # the newest comes last
        self.saved: list[Dataset] = []
        self.refusals: list[str] = []
        self.notes: list[str] = []

    def add(self, listed: Listed) -> None:
        title = f"{listed.number} {listed.name}"
        if not listed.is_active:
            self.draft.comments.append(f"{title} is switched off.")
            return
        is_first = not self.datasets
        plugin = Plugin(listed, self.draft, Dataset(self.draft.opening, is_scan=True))
        input_name = str(plugin.value("name", "tomo")) if is_first else self._input_name(plugin)
        plugin.dataset = self.datasets.get(input_name, plugin.dataset)
        comments = self.draft.opening.comments if is_first else self.draft.comments
        comments.append(title)
        if listed.name in self.table:
            self.table[listed.name](plugin)
            plugin.refuse_unread()
            if is_first != listed.name.endswith("Loader"):
                plugin.refusals.append("a list has one loader, which comes first")
        else:
            self.refusals.append(f"plugin {title} has no equivalent")
        self.refusals += [f"plugin {title}: {refusal}" for refusal in plugin.refusals]
        comments += [f"Differs: {note}" for note in plugin.notes]
        self.notes += [f"{listed.name}: {note}" for note in plugin.notes]
        if plugin.has_output:
            self._keep_output(plugin, input_name)
        elif listed.name.endswith("Saver") and not is_first:
            self.saved.append(self.datasets[input_name])
        else:
            self._share_center(plugin, input_name)

    def _input_name(self, plugin: Plugin) -> str:
        """The name of the dataset that a plugin works on."""
        names, newest = plugin.names("in_datasets"), list(self.datasets)[-1]
        if len(names) > 1 or not self.datasets.keys() >= set(names):
            if not self.refusals:  # or a plugin that was refused may have made it
                plugin.refuse("in_datasets", f"is not one of {', '.join(self.datasets)}")
            return newest
        if not names and len(self.datasets) > 1:
            plugin.note(f"Savu needs in_datasets here. This takes the newest dataset, {newest}.")
        return names[0] if names else newest

    def _keep_output(self, plugin: Plugin, input_name: str) -> None:
        """Unless the list gives it another name, a plugin's output takes the place of its input."""
        names = plugin.names("out_datasets")
        name = names[0] if names and not names[0].startswith("in_datasets") else input_name
        self.datasets.pop(name, None)
        self.datasets[name] = plugin.dataset

    def _share_center(self, plugin: Plugin, input_name: str) -> None:
        found = plugin.dataset
        for name in {input_name, *plugin.names("datasets_to_populate")} & self.datasets.keys():
            self.datasets[name] = replace(
                self.datasets[name], center=found.center, center_names=found.center_names
            )

    def save_what_is_left(self) -> None:
        """The last result, and any other that nothing has used, unless a saver has saved it."""
        saved = {dataset.node for dataset in self.saved}
        for name, dataset in reversed(self.datasets.items()):
            is_last = name == list(self.datasets)[-1]
            if dataset.node in saved or (self.draft.is_used(dataset.node) and not is_last):
                continue
            node = dataset.node
            if dataset.is_scan:
                node = self.draft.add("projections", node, {})
            self.draft.save(node, "result.nxs" if is_last else f"{file_name(name)}.nxs")
        for node in list(self.draft.nodes):
            if node.step != "save" and not self.draft.is_used(node):
                if node.label:  # a number, such as the centre, which needs an axis to be saved
                    along_axis = self.draft.add("concat", node, {"others": [], "dim": node.label})
                    self.draft.save(along_axis, f"{node.label}.nxs")
                else:
                    self.draft.save(node, f"{node.step}.nxs")
