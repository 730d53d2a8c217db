"""`glimpse-gym datasets`."""

from glimpse_gym.data.catalog import CATALOG, HOMES, find_dataset


def run_datasets() -> None:
    """List the data sets of each environment, with their splits, credit and terms."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(markup=False, highlight=False)
    for env_id, catalog in CATALOG.items():
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(style="bold cyan", min_width=max(map(len, HOMES)) + 2)
        for index, name in enumerate(catalog.named):
            dataset = find_dataset(env_id, name)
            splits = [f"{split}*" if split == dataset.evaluation_split else split for split in dataset.splits]
            description = Text(f"{dataset.summary}{'' if index else ' (built in, the default)'}\n")
            description.append(
                f"Splits: {', '.join(splits)}\nCredit: {dataset.credit}\nTerms: {dataset.terms}", "dim"
            )
            table.add_row(name, description)
        if catalog.folder:
            table.add_row("PATH", catalog.path_summary)
        console.print(Text(env_id, "bold"), table, "")
    console.print("* is the split that results are reported on.")
    console.print("Files are looked up in root, else under GLIMPSE_GYM_DATA, else in the cache directory.")
