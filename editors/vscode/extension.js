// Starts `gradfix lsp`. The client registers the server's two commands, and this gives them a document.
const { randomUUID } = require("node:crypto");
const vscode = require("vscode");
const { LanguageClient, LSPErrorCodes, WorkDoneProgress } = require("vscode-languageclient/node");

const EXECUTE = "workspace/executeCommand";

let client;
let restarting = Promise.resolve();

function activeUri() {
  return vscode.window.activeTextEditor?.document.uri ?? vscode.window.activeNotebookEditor?.notebook.uri;
}

// The client's own progress sits in the status bar, where there is no Cancel button.
function sendWithProgress(params) {
  const options = { location: vscode.ProgressLocation.Notification, title: "gradfix", cancellable: true };
  return vscode.window.withProgress(options, async (progress, cancellation) => {
    const workDoneToken = randomUUID();
    const listener = client.onProgress(WorkDoneProgress.type, workDoneToken, ({ title, message }) =>
      progress.report({ message: message ?? title }),
    );
    try {
      return await client.sendRequest(EXECUTE, { ...params, workDoneToken }, cancellation);
    } finally {
      listener.dispose();
    }
  });
}

async function executeCommand(command, [given, ...rest]) {
  const uri = given ?? activeUri();
  if (!uri) {
    vscode.window.showWarningMessage("gradfix: open a Python file first.");
    return undefined;
  }
  const params = { command, arguments: [uri.toString(), ...rest] };
  try {
    return await (command === "gradfix.verify" ? sendWithProgress(params) : client.sendRequest(EXECUTE, params));
  } catch (error) {
    if (error.code !== LSPErrorCodes.RequestCancelled) {
      vscode.window.showErrorMessage(`gradfix: ${error.message}`);
    }
    return undefined;
  }
}

async function start() {
  const settings = vscode.workspace.getConfiguration("gradfix");
  const command = settings.get("path") || "gradfix";
  const schemes = ["file", "untitled", "vscode-notebook-cell"];
  client = new LanguageClient(
    "gradfix",
    { command, args: ["lsp"] },
    {
      documentSelector: schemes.map((scheme) => ({ scheme, language: "python" })),
      initializationOptions: Object.fromEntries(["python", "verify", "debounce"].map((key) => [key, settings.get(key)])),
      middleware: { executeCommand },
    },
  );
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(`gradfix: could not run "${command} lsp". Install gradfix, or set gradfix.path.`);
  }
}

async function stop() {
  if (client?.isRunning()) {
    await client.dispose();
  }
}

function restart() {
  restarting = restarting.then(stop).then(start, start);
  return restarting;
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("gradfix") && restart()),
  );
  return restart();
};

exports.deactivate = stop;
